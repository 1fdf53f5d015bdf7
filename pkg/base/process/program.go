package process

import (
	"context"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"time"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/logging"
)

// programGrace is how long a program has to finish its requests before it is killed.
const programGrace = 15 * time.Second

// Flags are a program's flags, without their dashes.
type Flags map[string]string

// A Program is a child whose output goes to the log, and whose flags an operator can override.
type Program struct {
	Name string
	// Path is empty for a program inside this binary.
	Path  string
	Flags Flags
	// Extra holds the operator's arguments, which beat Flags.
	Extra []config.Arg
	Env   []string
	// Notify and Attend are as for a Child.
	Notify func(Event)
	Attend Attendant
}

// additive are the flags to which an operator's value adds: naming one more
// admission plugin must not switch NodeRestriction off.
var additive = []string{"enable-admission-plugins", "node-labels"}

// Args returns the program's command line.
func (p Program) Args() []string {
	own := maps.Clone(p.Flags)
	var extra []string
	for _, arg := range p.Extra {
		if !slices.Contains(additive, arg.Name) {
			delete(own, arg.Name)
		}
		extra = append(extra, "--"+arg.Name+"="+arg.Value)
	}
	var args []string
	for _, name := range slices.Sorted(maps.Keys(own)) {
		args = append(args, "--"+name+"="+own[name])
	}
	return append(args, extra...)
}

// Run keeps the program running until ctx ends.
func (p Program) Run(ctx context.Context) {
	output := logging.Lines(p.Name)
	defer func() { _ = output.Close() }()
	Child{Name: p.Name, Path: p.Path, Args: p.Args(), Env: p.Env, Output: output, Grace: programGrace, Notify: p.Notify, Attend: p.Attend}.Run(ctx)
}

// CheckExtra has a program inside this binary parse the operator's arguments,
// which it does before it prints its help.
func CheckExtra(ctx context.Context, name string, extra []config.Arg) error {
	if len(extra) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, self, append(Program{Extra: extra}.Args(), "--help")...)
	cmd.Args[0] = name
	output, err := cmd.CombinedOutput()
	if err == nil {
		return nil
	}
	cause := err.Error()
	for line := range strings.Lines(string(output)) {
		if text, ok := strings.CutPrefix(line, "Error: "); ok {
			cause = strings.TrimSpace(text)
		} else if _, text, ok := strings.Cut(line, " err="); ok {
			cause = strings.TrimSpace(text)
		}
	}
	return fmt.Errorf("%s refuses its arguments: %s; correct --%s-arg", name, cause, name)
}

// Join writes a list as flags take it.
func Join[T fmt.Stringer](values []T) string {
	texts := make([]string, len(values))
	for i, v := range values {
		texts[i] = v.String()
	}
	return strings.Join(texts, ",")
}
