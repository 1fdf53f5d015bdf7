package takeover

import (
	"cmp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/recovery/k3s"
	"quorate.dev/quorate/pkg/recovery/k3s/datastore"
)

// planFor returns that of a first server whose K3s ran with flags, and of which only a snapshot is at hand.
func planFor(t *testing.T, flags string, own settings) *plan {
	given, unknown, err := config.ReadGiven(strings.Fields(flags), hostWith(nowhere, noEnv))
	require.NoError(t, err)
	require.Empty(t, unknown)
	return &plan{run: &run{dir: "/new"}, role: serverRole, given: given, own: own, home: k3sDataDir, survey: &survey{}}
}

func TestWhereVolumesGo(t *testing.T) {
	const storage, usual = "default-local-storage-path", k3sDataDir + "/storage"
	ours := datadir.Dir("/new").Storage()
	for name, tc := range map[string]struct {
		k3s               string
		own               settings
		from, to, setting string
	}{
		"by default":              {from: usual, to: ours},
		"elsewhere in K3s's dir":  {k3s: "--" + storage + " " + k3sDataDir + "/pv", from: k3sDataDir + "/pv", to: ours},
		"outside it, they stay":   {k3s: "--" + storage + " /mnt/pv", from: usual, to: ours, setting: "/mnt/pv"},
		"beside it, they stay":    {k3s: "--" + storage + " " + k3sDataDir + "-pv", from: usual, to: ours, setting: k3sDataDir + "-pv"},
		"where the operator says": {own: settings{storage: {"/mnt/new/"}}, from: usual, to: "/mnt/new", setting: "/mnt/new"},
	} {
		p := planFor(t, tc.k3s, tc.own)
		p.translate()
		require.Equal(t, []string{tc.from, tc.to, tc.setting}, []string{p.origin.VolumesFrom, p.origin.VolumesTo, p.settings.get(storage)}, name)
	}
}

func TestSecretsStayUnencryptedOnlyOnRequest(t *testing.T) {
	const encrypt = "secrets-encryption"
	for name, tc := range map[string]struct {
		k3s       string
		encrypted bool
		own       settings
		want      string
	}{
		"K3s says nothing":         {},
		"K3s has it on":            {k3s: "--secrets-encryption", encrypted: true},
		"K3s has it off":           {k3s: "--secrets-encryption=false", want: "false"},
		"off, but its data is not": {k3s: "--secrets-encryption=false", encrypted: true},
		"off, and the operator on": {k3s: "--secrets-encryption=false", own: settings{encrypt: {"true"}}, want: "true"},
		"on, and the operator off": {k3s: "--secrets-encryption", encrypted: true, own: settings{encrypt: {"false"}}, want: "false"},
	} {
		p := planFor(t, tc.k3s, tc.own)
		p.survey.encryption = k3s.Encryption{On: tc.encrypted}
		p.translate()
		require.Equal(t, tc.want, p.settings.get(encrypt), name)
	}
}

func TestASnapshotGivesOnlyTheClustersOwnSettings(t *testing.T) {
	p, node := planFor(t, "", nil), k3sNode("a", serverRole, "")
	node.Annotations = map[string]string{
		"k3s.io/node-args": `["server","--cluster-cidr","10.52.0.0/16","--node-ip","192.0.2.1","--token","********","--data-dir","/k3s"]`,
	}
	p.survey.nodes = []*corev1.Node{k3sNode("worker", agentRole, ""), node}
	p.translate()
	require.Equal(t, []string{"--cluster-cidr=10.52.0.0/16", "--cluster-init=true"}, p.settings.args())
	require.Equal(t, "/k3s/storage", p.origin.VolumesFrom)
	outcome{change: "from Node a"}.require(t, p.findings, "")
}

func TestOnlyTheOperatorsNamesStayInTheCertificate(t *testing.T) {
	s := survey{apiIP: "10.43.0.1", nodes: []*corev1.Node{k3sNode("a", serverRole, "")}, names: strings.Fields(
		"10.43.0.1 127.0.0.1 ::1 localhost kubernetes kubernetes.default.svc a 192.0.2.1 no_name k3s.example.com *.example.com 192.0.2.200")}
	require.Equal(t, []string{"k3s.example.com", "*.example.com", "192.0.2.200"}, s.extraNames())
}

func TestWhichTokenIsUsed(t *testing.T) {
	home := t.TempDir()
	require.NoError(t, datadir.WriteFile(home+"/server/token", []byte("\ufeffrotated\r\n"), 0o600))
	for name, tc := range map[string]struct {
		k3s, files    string
		own           settings
		want, refusal string
	}{
		"the operator's first":      {k3s: "--token old", files: home, own: settings{"token": {"mine"}}, want: "mine"},
		"then the data dir's":       {k3s: "--token old", files: home, want: "rotated"},
		"then K3s's setting":        {k3s: "--token old", want: "old"},
		"the operator's is missing": {files: home, own: settings{"token-file": {home + "/none"}}, refusal: "cannot read K3s's token"},
		"there is none":             {refusal: "not at hand"},
	} {
		p := planFor(t, tc.k3s, tc.own)
		p.files = tc.files
		got, err := p.token()
		require.Equal(t, tc.want, got, name)
		if tc.refusal == "" {
			require.NoError(t, err, name)
		} else {
			require.ErrorContains(t, err, tc.refusal, name)
		}
	}
}

func TestWhatBlocksOnTheHost(t *testing.T) {
	used, home := t.TempDir(), t.TempDir()
	require.NoError(t, datadir.WriteFile(used+"/server/token", nil, 0o600))
	noInstall := Options{NoInstall: true}
	for name, tc := range map[string]struct {
		run     run
		volumes string
		want    outcome
	}{
		"nothing":                 {run: run{Options: noInstall}},
		"a data dir in use":       {run: run{Options: noInstall, dir: datadir.Dir(used)}, want: outcome{blocker: "is not empty"}},
		"one from an earlier run": {run: run{Options: noInstall, dir: datadir.Dir(used), resumed: record{Format: 1}}},
		"one inside K3s's":        {run: run{Options: noInstall, dir: datadir.Dir(home + "/new")}, want: outcome{blocker: "inside K3s's data dir"}},
		"one beside it":           {run: run{Options: noInstall, dir: datadir.Dir(home + "-new")}},
		"volumes inside K3s's":    {run: run{Options: noInstall}, volumes: home + "/storage", want: outcome{blocker: "inside K3s's data dir"}},
		"no unit":                 {want: outcome{blocker: "Name it with --unit"}},
		"no unit, in a check":     {run: run{Options: Options{Check: true}}, want: outcome{change: "only --no-install works"}},
	} {
		tc.run.dir = cmp.Or(tc.run.dir, datadir.Dir(t.TempDir()))
		p := &plan{run: &tc.run, home: home, origin: k3s.Origin{VolumesTo: tc.volumes}}
		p.judgeHost(t.Context())
		tc.want.require(t, p.findings, name)
	}
}

func TestTheOperatorHearsWhatBecomesOfWorkloads(t *testing.T) {
	volumeAt := func(path string) survey {
		v := &corev1.PersistentVolume{}
		v.Name, v.Spec.HostPath = "pv", &corev1.HostPathVolumeSource{Path: path}
		return survey{volumes: []*corev1.PersistentVolume{v}}
	}
	changes := func(s survey) string {
		p := planFor(t, "", nil)
		p.survey, p.cfg, p.store = &s, serverConfig(t, ""), &datastore.Store{}
		p.origin = k3s.Origin{VolumesFrom: k3sDataDir + "/storage", VolumesTo: "/new/storage"}
		p.judgeWorkloads()
		return strings.Join(p.changes, "\n")
	}
	usual := changes(survey{})
	require.Equal(t, usual, changes(volumeAt("/mnt/pv")))
	for want, s := range map[string]survey{
		"are copied to /new/storage":            volumeAt(k3sDataDir + "/storage/pv"),
		"The volumes pv stay in K3s's data dir": volumeAt(k3sDataDir + "/other/pv"),
		"The Pods ai/gpu have a RuntimeClass":   {withRuntime: []string{"ai/gpu"}},
		"1 other host must follow at once":      {nodes: []*corev1.Node{k3sNode("a", serverRole, ""), k3sNode("b", agentRole, "")}},
	} {
		require.Contains(t, changes(s), want)
		require.NotContains(t, usual, want)
	}
}
