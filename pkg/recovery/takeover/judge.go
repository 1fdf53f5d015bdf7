package takeover

import (
	"bytes"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	corev1 "k8s.io/api/core/v1"
	utilversion "k8s.io/apimachinery/pkg/util/version"

	"quorate.dev/quorate/pkg/addons/localpath"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/listing"
	"quorate.dev/quorate/pkg/base/version"
	"quorate.dev/quorate/pkg/kube/controlplane"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/keyring"
	"quorate.dev/quorate/pkg/recovery/k3s/datastore"
)

// reach is how many minor versions back K3s may be: the API server can run as the three before its own, and rises by one at a time.
const reach = 4

func ownMinor() uint { return utilversion.MustParse(version.Kubernetes()).Minor() }

// judgeData says what becomes of the cluster.
func (p *plan) judgeData() {
	s := p.survey
	p.keep("%s with their UIDs, from %s at revision %d. Among them are %s, %s and %s.", english.Plural(s.objects, "object", ""), p.store.Kind, p.store.Revision,
		english.Plural(len(s.nodes), "Node", ""), english.Plural(len(s.volumes), "volume", ""), english.Plural(len(s.charts), "HelmChart", ""))
	p.keep("The CAs, the token and the service account keys. Kubeconfigs and service account tokens stay valid.")
	if len(p.origin.Names) > 0 {
		p.keep("The names %s in the API's certificate.", listing.Short(p.origin.Names))
	}
	oldest, newest := s.minors()
	judgeVersions(oldest, newest, ownMinor(), &p.findings)
	p.judgeKeys()
	s.judgeNetwork(p.cfg.Network, p.own["flannel-backend"] != nil, &p.findings)
	p.judgeWorkloads()
	s.judgeNode(p.cfg, &p.findings)
}

func (p *plan) authorities() (*pki.Authorities, error) {
	signers, err := p.survey.bootstrap.Signers()
	if err != nil {
		return nil, err
	}
	return keyring.Complete(signers, pki.Signers{}, time.Now())
}

func (p *plan) judgeKeys() {
	s := p.survey
	a, err := p.authorities()
	p.blockOn(err)
	isChain := func(name datadir.CAName) bool {
		return err == nil && !bytes.Equal(a.CAs[name].Cert, pki.FirstCert(a.CAs[name].Cert))
	}
	if isChain(datadir.ClientCA) {
		p.change("client-ca.crt holds several certificates. Only client certificates from the first are accepted, so renew any from before a rotation.")
	}
	if isChain(datadir.ServerCA) {
		p.change("server-ca.crt holds several certificates, so the token's hash changes, and its password does not. Give new hosts the one in server/token.")
	}
	switch own := controlplane.New(p.cfg).HasOwnEncryption(); {
	case own:
		p.keep("Secrets stay encrypted as your encryption-provider-config says.")
	case len(s.unreadable) > 0:
		p.block("%s cannot be decrypted with any of K3s's keys. If K3s has an encryption-provider-config of yours, give that with --kube-apiserver-arg.", listing.Short(s.unreadable))
	case !p.cfg.SecretsEncryption.Or(true):
	case s.encryption.On:
		p.keep("Encrypted Secrets. They are read with all of K3s's keys, and stored under a new one of quorate's.")
	default:
		p.change("Secrets are encrypted from now on. K3s's own data and snapshots still hold them in the clear.")
	}
	if len(s.joinTokens) > 0 {
		p.change("Tokens from `k3s token create` admit nobody any more. Hosts that joined with one need --token.")
	}
}

func (p *plan) converter() converter {
	c := converter{disabled: p.cfg.Addons.Disable, oldRoots: []string{p.origin.VolumesFrom}, newRoot: p.origin.VolumesTo}
	if p.cfg.Disable.CoreDNS {
		c.disabled = append(slices.Clone(c.disabled), coreDNS)
	}
	if p.files != "" {
		c.oldRoots = append(c.oldRoots, p.volumeSource())
	}
	return c
}

func (p *plan) judgeWorkloads() {
	s, c := p.survey, p.converter()
	var ours []string
	for _, a := range append([]config.Addon{coreDNS}, config.AllAddons...) {
		if c.replaces(a) && (a != config.NetworkPolicy || p.cfg.Network.Flannel != config.FlannelNone) {
			ours = append(ours, string(a))
		}
	}
	if len(ours) > 0 {
		p.change("quorate's own %s take the place of K3s's.", listing.Short(ours))
	}
	var moving, doomed, lacking []string
	for _, v := range s.volumes {
		if path := localpath.PathOf(v); c.moved(path) != path {
			moving = append(moving, v.Name)
		} else if strings.HasPrefix(path, p.home+"/") {
			doomed, p.origin.Left = append(doomed, v.Name), append(p.origin.Left, path)
		}
	}
	if len(moving) > 0 {
		p.change("On each host, the volumes in %s are copied to %s, and used from there.", p.origin.VolumesFrom, p.origin.VolumesTo)
		if p.files == "" {
			p.change("A snapshot holds no volume's files. Copy them there yourself.")
		}
	}
	if len(doomed) > 0 {
		p.change("The volumes %s stay in K3s's data dir, which k3s-uninstall.sh deletes. Move them before you run that.", listing.Short(doomed))
	}
	for _, chart := range s.charts {
		if _, file, static := strings.Cut(chart.Spec.Chart, "%{KUBERNETES_API}%/static/"); static && !datadir.Exists(p.k3sFile("server", "static", filepath.Clean("/"+file))) {
			lacking = append(lacking, chart.Name)
		}
	}
	if len(s.charts) > 0 && c.replaces(config.HelmController) {
		p.change("Helm releases stay as they are until their HelmCharts change. failurePolicy reinstall becomes retry, which never uninstalls.")
	}
	if len(lacking) > 0 {
		p.change("The HelmCharts %s show as failed until you copy server/static from K3s's data dir. Their releases keep running.", listing.Short(lacking))
	}
	if len(s.withRuntime) > 0 && p.cfg.Runtime.Endpoint == "" {
		p.change("The Pods %s have a RuntimeClass, and will not start: quorate's containerd has only runc. Their hosts need --container-runtime-endpoint.", listing.Short(s.withRuntime))
	}
	if others := slices.DeleteFunc(slices.Clone(s.nodes), func(n *corev1.Node) bool { return n.Name == p.cfg.Name }); len(others) > 0 {
		p.change("%s must follow at once, with `quorate takeover k3s --server https://%s`. Every host must reach the others directly, as there are no tunnels.",
			english.Plural(len(others), "other host", ""), netip.AddrPortFrom(p.cfg.IP(), p.cfg.ServerPort))
	}
	if p.store.Kind == datastore.Snapshot && !p.NoInstall {
		p.change("Writes that K3s made after the snapshot %s are lost.", p.From)
	}
}
