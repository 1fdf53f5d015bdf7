package takeover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/limited"
	"quorate.dev/quorate/pkg/recovery/k3s"
	"quorate.dev/quorate/pkg/recovery/k3s/datastore"
)

// A plan is all that has been found out about a takeover. Making one changes nothing.
type plan struct {
	*run
	findings
	// unit is nil if this host has none, or it is not that of the data.
	unit *unit
	role role
	// given are K3s's settings, and own the operator's.
	given []config.Given
	own   settings
	// home is K3s's data dir as K3s knows it, and files where that can be read now, or "".
	home, files string

	// settings are quorate's, and cfg what they mean. For an agent, only cfg.Node is filled in.
	settings settings
	cfg      *config.Server
	// copies are the files that come along.
	copies []move
	origin k3s.Origin
	first  firstServer
	// needs are the files that go on naming K3s's folders.
	needs []string

	// store and survey are the first server's.
	store  *datastore.Store
	survey *survey
}

func (p *plan) isFirst() bool { return p.own["server"] == nil }

func (p *plan) close() {
	if p.store != nil {
		p.store.Close()
		p.store = nil
	}
}

// nowhere is the config file of a host that is to read none.
const nowhere = "/proc/self/no-config-file"

func hostWith(configFile string, getenv func(string) string) config.Host {
	host := config.ThisHost()
	host.ConfigFile, host.Getenv = configFile, getenv
	return host
}

func noEnv(string) string { return "" }

// makePlan returns an error only if it cannot tell what blocks.
func (r *run) makePlan(ctx context.Context) (p *plan, err error) {
	p = &plan{run: r, own: r.own, role: serverRole}
	if err := p.readHost(ctx); err != nil {
		return p, err
	}
	var unreadable error
	if p.isFirst() && p.role == agentRole {
		return p, errors.New("this host is one of K3s's agents; take over a server first, and then give --server https://THAT_SERVER:9345")
	} else if p.isFirst() {
		unreadable = p.readData(ctx)
	}
	// An external datastore explains why there is none here.
	if p.translate(); unreadable != nil && (len(p.blockers) == 0 || !errors.Is(unreadable, datastore.ErrNone)) {
		p.blockOn(unreadable)
	}
	if !p.isFirst() {
		p.blockOn(p.askFirstServer(ctx))
	}
	if p.load(ctx); p.cfg == nil {
		return p, nil
	}
	if p.survey != nil {
		p.judgeData()
		p.judgeOtherServers(ctx, false)
	}
	p.planFiles()
	p.judgeHost(ctx)
	return p, nil
}

// readHost finds K3s's settings on this host. They do not count for a copy of K3s's data that is only to become a data dir.
func (p *plan) readHost(ctx context.Context) (err error) {
	info, _ := os.Stat(p.From)
	if info != nil && info.IsDir() {
		p.files = p.From
	}
	if !p.NoInstall || os.Geteuid() == 0 || p.Unit != "" {
		if p.unit, err = findUnit(ctx, p.Unit); err != nil {
			return err
		}
	}
	u := cmp.Or(p.unit, &unit{})
	args := u.args
	if p.K3sConfig != "" {
		args = append(slices.Clone(args), "--config", p.K3sConfig)
	}
	given, unknown, err := config.ReadGiven(args, hostWith(filepath.Join(k3sEtc, "config.yaml"), func(name string) string {
		if strings.HasPrefix(name, "QUORATE_") {
			return ""
		}
		return u.env[name]
	}))
	p.home = filepath.Clean(cmp.Or(settingsOf(given).get("data-dir"), k3sDataDir))
	if p.NoInstall && p.From != "" && p.From != p.home && p.K3sConfig+p.Unit == "" {
		p.unit, p.home = nil, k3sDataDir
	} else if err != nil {
		return fmt.Errorf("K3s's settings: %w", err)
	} else {
		p.given = given
		for _, problem := range unknown {
			p.change("A setting of K3s is left out: %v.", problem)
		}
	}
	if p.files == "" && (p.From == "" || !p.NoInstall) {
		p.files = p.home
	}
	if p.unit != nil {
		p.role = p.unit.role
	} else if !p.isFirst() && !datadir.Exists(p.k3sFile("server", "token")) {
		p.role = agentRole
	}
	return nil
}

// k3sFile returns the path of one in K3s's data dir, which does not exist if only a snapshot is at hand.
func (p *plan) k3sFile(elem ...string) string {
	return filepath.Join(append([]string{cmp.Or(p.files, nowhere)}, elem...)...)
}

// token prefers the file in K3s's data dir to its settings, which may be from before a rotation.
func (p *plan) token() (string, error) {
	for _, s := range []settings{p.own, {"token-file": {p.k3sFile("server", "token")}}, settingsOf(p.given)} {
		if s.get("token") != "" {
			return s.get("token"), nil
		}
		if file := s.get("token-file"); file != "" {
			if text, err := limited.ReadFileOrPipe(file, limited.MaxText); err == nil {
				return strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff")), nil
			} else if !errors.Is(err, fs.ErrNotExist) || file == p.own.get("token-file") {
				return "", fmt.Errorf("cannot read K3s's token: %w; run this as root, or give --token", err)
			}
		}
	}
	return "", errors.New("K3s's token is not at hand; give --token, or --token-file with server/token from K3s's data dir")
}

// readData can be called again, once K3s has stopped.
func (p *plan) readData(ctx context.Context) (err error) {
	p.close()
	scratch, err := p.freshScratch()
	if err != nil {
		return err
	}
	if p.store, err = datastore.Open(ctx, cmp.Or(p.From, p.home), scratch); err != nil {
		return withRemedyForSpace(err, "free some, or set TMPDIR to a folder on a larger disk")
	}
	if p.secret == "" { // a pipe can be read only once
		if p.secret, err = p.token(); err != nil {
			return err
		}
	}
	var onDisk []byte
	if p.store.Kind != datastore.Snapshot {
		onDisk, _ = limited.ReadFile(p.k3sFile("server", "cred", "encryption-config.json"), limited.MaxText) // the record has the same keys, except during a rotation
	}
	survey, err := takeSurvey(p.store, p.secret, onDisk)
	if err == nil {
		p.survey, p.origin.Revision = survey, p.store.Revision
	}
	return err
}

func (p *plan) translate() {
	if node, args := p.recorded(); node != "" {
		given, _, _ := config.ReadGiven(args, hostWith(nowhere, noEnv)) // with no file to read, only a flag can be at fault
		p.given = slices.DeleteFunc(given, func(g config.Given) bool { return !among(ofCluster, g.Name) && g.Name != "data-dir" })
		p.home = filepath.Clean(cmp.Or(settingsOf(p.given).get("data-dir"), k3sDataDir))
		p.change("K3s's unit and config file are not at hand. Only the cluster's own settings are taken, from Node %s; --k3s-config names a file with all.", node)
	}
	k3sSettings := settingsOf(p.given)
	s := translation{role: p.role, own: p.own, without: p.Without, noInstall: p.NoInstall}.apply(p.given, &p.findings)
	delete(s, "token")
	delete(s, "token-file")
	p.takeImplied(s)
	if k3sSettings.isOn("with-node-id") && p.own["node-name"] == nil {
		hostname, _ := os.Hostname() // loading the settings reports a name that is unusable
		id, err := limited.ReadFile(filepath.Join(k3sNodeDir, "id"), limited.MaxText)
		if s["node-name"] = []string{cmp.Or(s.get("node-name"), hostname) + "-" + strings.TrimSpace(string(id))}; err != nil {
			p.block("K3s adds an ID to this Node's name, which cannot be read (%v); give the whole name with --node-name.", err)
		}
	}
	if registries := filepath.Join(k3sEtc, "registries.yaml"); s["private-registry"] == nil && (p.unit != nil || p.files == p.home) && datadir.Exists(registries) {
		s["private-registry"] = []string{registries}
	}
	if p.survey != nil {
		s["cluster-init"], p.origin.Names = []string{"true"}, p.survey.extraNames()
		p.origin.DisableKubeProxy, p.origin.FlannelIPv6Masq = s.isOn("disable-kube-proxy"), s.isOn("flannel-ipv6-masq")
		const encrypt = "secrets-encryption"
		if k3sSettings[encrypt] != nil && !k3sSettings.isOn(encrypt) && !p.survey.encryption.On && p.own[encrypt] == nil {
			s[encrypt] = []string{"false"}
		}
	}
	// Volumes in K3s's data dir have to leave it. Others stay where they are.
	p.origin.VolumesFrom = filepath.Join(p.home, "storage")
	if path := filepath.Clean(k3sSettings.get("default-local-storage-path")); strings.HasPrefix(path, p.home+"/") {
		if p.origin.VolumesFrom = path; p.own["default-local-storage-path"] == nil {
			delete(s, "default-local-storage-path")
		}
	}
	p.origin.VolumesTo = p.dir.Storage()
	if path := p.own.get("default-local-storage-path"); path != "" {
		p.origin.VolumesTo, _ = filepath.Abs(path) // loading the settings reports a fault
		s["default-local-storage-path"] = []string{p.origin.VolumesTo}
	}
	if s["data-dir"] != nil {
		s["data-dir"] = []string{string(p.dir)}
	}
	p.settings = s
}

// recorded returns what a Node has on record, if this host knows nothing of K3s's settings.
func (p *plan) recorded() (node string, args []string) {
	if p.survey == nil || p.unit != nil || len(p.given) > 0 {
		return "", nil
	}
	return p.survey.recordedArgs(p.own.get("node-name"))
}

// load checks the settings as a start would, while the files that they name are still in K3s's folders.
func (p *plan) load(ctx context.Context) {
	s := p.settings
	if p.role == serverRole && len(p.origin.Names) > 0 {
		s["tls-san"] = slices.Compact(slices.Sorted(slices.Values(slices.Concat(s["tls-san"], p.origin.Names))))
	}
	if p.Rehearsal {
		s["disable-agent"] = []string{"true"}
	}
	var err error
	args, host := append(s.args(), "--data-dir="+nowhere), hostWith(nowhere, noEnv)
	if p.role == serverRole {
		p.cfg, err = config.LoadServer(args, host)
	} else if node, failure := config.LoadAgent(args, host); node != nil {
		p.cfg, err = &config.Server{Node: *node}, failure
	} else {
		err = failure
	}
	if p.blockOn(err); p.cfg != nil {
		p.cfg.DataDir, p.changes = string(p.dir), append(p.changes, p.cfg.Warnings...)
		p.blockOn(p.checkSettings(ctx))
	}
}
