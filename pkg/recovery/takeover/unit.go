package takeover

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	godbus "github.com/godbus/dbus/v5"

	"quorate.dev/quorate/pkg/base/limited"
	"quorate.dev/quorate/pkg/base/listing"
)

// commandTimeout outlasts systemd's own limit for stopping a unit.
const commandTimeout = 5 * time.Minute

// A unit is K3s's on this host.
type unit struct {
	name string
	role role
	// args follow the word server or agent.
	args []string
	env  map[string]string
}

// findUnit returns nil if the host has none. named may be empty.
func findUnit(ctx context.Context, named string) (*unit, error) {
	if _, err := os.Stat("/run/systemd/system"); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	systemd, err := dbus.NewWithContext(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot ask systemd for K3s's unit: %w; run this as root", err)
	}
	defer systemd.Close()
	pattern := "k3s*.service"
	if named != "" {
		pattern = strings.TrimSuffix(named, ".service") + ".service"
	}
	files, err := systemd.ListUnitFilesByPatternsContext(ctx, nil, []string{pattern})
	var units []*unit
	var names []string
	for _, file := range files {
		u, failure := readUnit(ctx, systemd, filepath.Base(file.Path))
		if err = errors.Join(err, failure); u != nil {
			units, names = append(units, u), append(names, u.name)
		}
	}
	switch {
	case err != nil:
		return nil, err
	case len(units) > 1:
		return nil, fmt.Errorf("this host has the K3s units %s; name one with --unit", listing.Short(names))
	case len(units) == 1:
		return units[0], nil
	case named != "":
		return nil, fmt.Errorf("no unit %s runs K3s's server or agent; correct --unit", pattern)
	}
	return nil, nil
}

// readUnit returns nil for one that does not run K3s.
func readUnit(ctx context.Context, systemd *dbus.Conn, name string) (*unit, error) {
	properties, err := systemd.GetUnitTypePropertiesContext(ctx, name, "Service")
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	var starts [][]any
	var argv, variables []string
	var files []struct {
		Path     string
		Optional bool
	}
	err = godbus.Store([]any{properties["ExecStart"], properties["Environment"], properties["EnvironmentFiles"]}, &starts, &variables, &files)
	if err == nil && len(starts) > 0 && len(starts[0]) > 1 {
		argv, _ = starts[0][1].([]string)
	}
	if err != nil || len(argv) == 0 {
		return nil, err
	}
	u := &unit{name: name, env: map[string]string{}}
	for _, variable := range variables {
		key, value, _ := strings.Cut(variable, "=")
		u.env[key] = value
	}
	for _, file := range files {
		text, err := limited.ReadFile(file.Path, limited.MaxText)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%w; run this as root", err)
		}
		maps.Copy(u.env, parseEnvironment(string(text)))
	}
	argv = expand(argv[1:], u.env)
	i := slices.IndexFunc(argv, func(arg string) bool { return role(arg) == serverRole || role(arg) == agentRole })
	if i < 0 {
		return nil, nil
	}
	u.role, u.args = role(argv[i]), slices.Concat(argv[:i], argv[i+1:])
	return u, nil
}

var (
	assignment = regexp.MustCompile(`(?m)^[ \t]*(?:export )?(\w+)[ \t]*=[ \t]*((?:'[^']*'|"(?:[^"\\]|\\(?s:.))*"|\\(?s:.)|[^\r\n])*)`)
	quoted     = regexp.MustCompile(`'[^']*'|"(?:[^"\\]|\\(?s:.))*"|\\(?s:.)`)
	unescape   = strings.NewReplacer(`\"`, `"`, `\\`, `\`, `\$`, `$`, "\\`", "`", "\\\n", "")
	reference  = regexp.MustCompile(`\$\$|\$\{\w+\}`)
)

// parseEnvironment reads one of systemd's environment files, which have a shell's quotes and expand nothing.
func parseEnvironment(text string) map[string]string {
	env := map[string]string{}
	for _, parts := range assignment.FindAllStringSubmatch(strings.TrimPrefix(text, "\ufeff"), -1) {
		env[parts[1]] = quoted.ReplaceAllStringFunc(strings.TrimSpace(parts[2]), func(piece string) string {
			switch piece[0] {
			case '\'':
				return piece[1 : len(piece)-1]
			case '"':
				return unescape.Replace(piece[1 : len(piece)-1])
			}
			return strings.TrimPrefix(piece[1:], "\n")
		})
	}
	return env
}

// expand fills in variables as systemd does: $NAME as a word becomes several, and ${NAME} stays within its word.
func expand(argv []string, env map[string]string) (expanded []string) {
	for _, arg := range argv {
		if name, whole := strings.CutPrefix(arg, "$"); whole && !strings.ContainsAny(name, "${") {
			expanded = append(expanded, strings.Fields(env[name])...)
			continue
		}
		expanded = append(expanded, reference.ReplaceAllStringFunc(arg, func(match string) string {
			if match == "$$" {
				return "$"
			}
			return env[match[2:len(match)-1]]
		}))
	}
	return expanded
}

// command runs a program of the host, and returns what it has printed.
func command(ctx context.Context, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	return output(exec.CommandContext(ctx, program, args...))
}

func output(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr, cmd.WaitDelay = &stderr, time.Second
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %.500s", filepath.Base(cmd.Path), err, strings.TrimSpace(stderr.String()))
	}
	return strings.TrimSpace(string(out)), err
}

func systemctl(ctx context.Context, args ...string) error {
	_, err := command(ctx, "systemctl", args...)
	return err
}

func property(ctx context.Context, unit, name string) string {
	value, _ := command(ctx, "systemctl", "show", "--value", "--property", name, "--", unit) // a unit that is not there has none
	return value
}

func isStopped(ctx context.Context, unit string) bool {
	state := property(ctx, unit, "ActiveState")
	return state == "inactive" || state == "failed"
}
