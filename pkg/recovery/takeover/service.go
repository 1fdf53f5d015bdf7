package takeover

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster/operator"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/kube/node"
)

const (
	configFile   = ownEtc + "/config.yaml"
	readyTimeout = 15 * time.Minute
)

// carriedVariables are those of K3s's environment that are no settings, and that quorate reads too.
var carriedVariables = regexp.MustCompile(`(?i)^((CONTAINERD_)?(HTTPS?|NO|ALL)_PROXY|AWS_\w+)$`)

func (r role) service() string {
	if r == agentRole {
		return "quorate-agent"
	}
	return "quorate"
}

func (r role) environmentFile() string { return "/etc/default/" + r.service() }

func (p *plan) checkSettings(ctx context.Context) error {
	if p.role == agentRole {
		return node.CheckSettings(ctx, &p.cfg.Node)
	}
	return p.CheckServer(ctx, p.cfg)
}

func (p *plan) environment() (text string) {
	escape := strings.NewReplacer(`"`, `\"`, `\`, `\\`, `$`, `\$`, "`", "\\`")
	for _, name := range slices.Sorted(maps.Keys(p.unit.env)) {
		if carriedVariables.MatchString(name) {
			text += name + `="` + escape.Replace(p.unit.env[name]) + "\"\n"
		}
	}
	return text
}

// judgeHost finds what would keep quorate from starting here.
func (p *plan) judgeHost(ctx context.Context) {
	if file := firstFile(string(p.dir)); file != "" && p.resumed.Format == 0 && !datadir.IsUnfinished(filepath.Base(file)) {
		p.block("The data dir is not empty: it holds %s. Give another --data-dir, or move that one away.", file)
	}
	for _, path := range []string{string(p.dir), p.origin.VolumesTo} {
		if strings.HasPrefix(path+"/", p.home+"/") || p.files != "" && strings.HasPrefix(path+"/", p.files+"/") {
			p.block("%s is inside K3s's data dir, which must stay as it is. Choose another folder.", path)
			break
		}
	}
	switch {
	case p.NoInstall:
		return
	case p.unit == nil && p.Check:
		p.change("This host has no systemd unit of K3s, so only --no-install works here.")
		return
	case p.unit == nil:
		p.block("This host has no systemd unit of K3s. Name it with --unit, or add --no-install, and stop K3s and start quorate yourself.")
		return
	}
	if !p.cfg.Disable.Agent {
		p.blockOn(node.RequireHost(&p.cfg.Node, p.cfg.Network.Flannel))
		p.change("This host's Pods restart once, and their images are pulled again.")
	}
	if p.journal.Format != 0 {
		return
	}
	for _, path := range p.ownFiles() {
		if datadir.Exists(path) {
			p.block("%s exists already. Move it away; the takeover takes any setting as a flag.", path)
		}
	}
	if !isStopped(ctx, p.role.service()) {
		p.block("The service %s runs here already. Uninstall it first.", p.role.service())
	}
}

// ownFiles are those that a takeover, and then the service, write outside the data dir.
func (p *plan) ownFiles() []string {
	paths := []string{configFile, ownEtc + "/quorate.yaml"}
	if p.environment() != "" {
		paths = append(paths, p.role.environmentFile())
	}
	for _, m := range p.copies {
		if strings.HasPrefix(m.to, ownEtc+"/") && !slices.Contains(paths, m.to) {
			paths = append(paths, m.to)
		}
	}
	return paths
}

// install puts the service in place, neither enabled nor started. One from the deb stays as it is.
func (p *plan) install(ctx context.Context) error {
	if err := datadir.WriteFile(configFile, p.settings.yaml(), 0o600); err != nil {
		return err
	}
	if text := p.environment(); text != "" {
		if err := datadir.WriteFile(p.role.environmentFile(), []byte(text), 0o600); err != nil {
			return err
		}
	}
	if unit := property(ctx, p.role.service(), "FragmentPath"); unit != "" && !strings.HasPrefix(unit, "/etc/") {
		return nil
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	archive := filepath.Join(p.scratch, "archive")
	if err := errors.Join(os.Mkdir(archive, 0o700), os.Symlink(self, archive+"/quorate"), os.WriteFile(archive+"/manifest.json", nil, 0o600)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	script := exec.CommandContext(ctx, "sh", "-s", "--", string(p.role))
	script.Stdin = strings.NewReader(p.Installer)
	script.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return !among([]string{"PATH", "INSTALL_QUORATE_BIN_DIR", "INSTALL_QUORATE_SYMLINK"}, strings.Split(entry, "=")[0])
	})
	script.Env = append(script.Env, "INSTALL_QUORATE_ARCHIVE="+archive, "INSTALL_QUORATE_SKIP_ENABLE=true")
	_, err = output(script)
	return err
}

// start enables the service, and waits until it is ready.
func start(ctx context.Context, service string, dir datadir.Dir) error {
	// One that is stuck from an earlier run has to read its settings again.
	if property(ctx, service, "SubState") != "running" {
		if err := systemctl(ctx, "stop", service); err != nil {
			return err
		}
	}
	if err := systemctl(ctx, "enable", "--now", "--no-block", service); err != nil {
		return err
	}
	var status string
	err := wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, readyTimeout, false, func(ctx context.Context) (bool, error) {
		state := property(ctx, service, "SubState")
		status = property(ctx, service, "StatusText")
		return judgeStart(state, crashLoop(ctx, dir))
	})
	if wait.Interrupted(err) {
		return fmt.Errorf("it keeps trying, and says %q", status)
	}
	return err
}

// crashLoop asks the server in dir for one. An agent, and a server that does not answer yet, have none to report.
func crashLoop(ctx context.Context, dir datadir.Dir) string {
	client, err := operator.Open(dir)
	if err != nil {
		return ""
	}
	defer client.API.Close()
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	description, _ := operator.CallLocal(ctx, client, serverapi.Describe, serverapi.None{})
	return description.CrashLoop
}
