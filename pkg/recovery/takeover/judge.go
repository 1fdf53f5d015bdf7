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
	switch node := s.node(p.cfg.Name); {
	case p.cfg.Disable.Etcd || p.cfg.Disable.APIServer:
		p.block("The first server needs both etcd and the API server. Add --disable-etcd=false --disable-apiserver=false.")
	case node == nil:
		p.change("K3s has no Node %s, so this server gets a new one. If that is not meant, give --node-name.", p.cfg.Name)
	case !isServer(node):
		p.block("Node %s is one of K3s's agents. Give --node-name the name of this server.", p.cfg.Name)
	case !slices.Contains(addressesOf(node, corev1.NodeInternalIP), p.cfg.IP().String()):
		p.change("Node %s gets the address %s in place of %s. If that is not meant, give --node-ip.", node.Name, p.cfg.IP(), listing.Short(addressesOf(node, corev1.NodeInternalIP)))
	}
}

func judgeVersions(oldest, newest, own uint, f *findings) {
	switch {
	case newest == 0:
		f.change("No Node shows K3s's version. It must be from 1.%d to 1.%d.", own-reach, own)
	case newest > own:
		f.block("K3s runs Kubernetes 1.%d, which is newer than this quorate's 1.%d. Use a later quorate.", newest, own)
	case oldest < own-reach:
		f.block("K3s runs Kubernetes 1.%d, which is out of reach. Upgrade K3s to v1.%d first, one minor version at a time.", oldest, own-reach)
	case oldest < own:
		f.change("Kubernetes goes from 1.%d to 1.%d, through each version between. Check that your charts and controllers support that.", oldest, own)
	}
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

// judgeNetwork compares the settings with what the data shows, as K3s stores none of them.
func (s *survey) judgeNetwork(n config.Network, choseBackend bool, f *findings) {
	within := func(ranges []netip.Prefix, text string) bool {
		ip, err := netip.ParseAddr(strings.Split(text, "/")[0])
		return err != nil || slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(ip) })
	}
	if !within(n.ServiceCIDRs, s.apiIP) {
		f.block("The Service kubernetes has the address %s, which is outside %s. Give K3s's --service-cidr.", s.apiIP, n.ServiceCIDRs)
	} else if len(s.dnsIPs) > 0 && len(n.ClusterDNS) > 0 && s.dnsIPs[0] != n.ClusterDNS[0].String() {
		f.block("The Service kube-dns has the address %s, and not %s. Give K3s's --cluster-dns.", s.dnsIPs[0], n.ClusterDNS[0])
	}
	var outside, wireGuard []string
	for _, node := range s.nodes {
		if slices.ContainsFunc(node.Spec.PodCIDRs, func(pods string) bool { return !within(n.ClusterCIDRs, pods) }) {
			outside = append(outside, node.Name)
		}
		if strings.HasPrefix(node.Annotations["flannel.alpha.coreos.com/backend-type"], "wireguard") && !choseBackend {
			wireGuard = append(wireGuard, node.Name)
		}
	}
	if len(outside) > 0 {
		f.block("The Pod ranges of %s are outside %s. Give K3s's --cluster-cidr.", listing.Short(outside), n.ClusterCIDRs)
	}
	if len(wireGuard) > 0 {
		f.block("Flannel uses WireGuard on %s, which quorate lacks. If Pods' traffic may go unencrypted, give --flannel-backend vxlan on every server.", listing.Short(wireGuard))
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
