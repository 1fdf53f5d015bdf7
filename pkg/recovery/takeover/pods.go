package takeover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/moby/sys/mountinfo"
	"github.com/vishvananda/netlink"

	"quorate.dev/quorate/pkg/kube/node/cri"
)

// podGrace is how long K3s's containers have to end by themselves, as for a Pod by default.
const podGrace = 30 * time.Second

var (
	k3sLinks = regexp.MustCompile(`^(cni0|flannel\.1|flannel-v6\.1|flannel-wg.*|kube-ipvs0)$`)
	// k3sRule matches a line of iptables-save that is, or leads to, one of K3s's chains, or that flannel or kube-router has commented on.
	k3sRule = regexp.MustCompile(`^(:|-A |-A .* -[jg] )(KUBE-|CNI-|FLANNEL)|--comment "(flanneld |KUBE-ROUTER |rule to explicitly ACCEPT traffic that comply)`)
)

// podsOf says where the Pods of K3s or of quorate are.
type podsOf struct {
	// Runtime is the socket of the host's own, if that runs them.
	Runtime    string `json:"runtime,omitempty"`
	KubeletDir string `json:"kubeletDir,omitempty"`
}

func (s settings) pods() podsOf {
	return podsOf{strings.TrimPrefix(s.get("container-runtime-endpoint"), "unix://"), cmp.Or(s.arg("kubelet-arg", "root-dir"), "/var/lib/kubelet")}
}

func (p podsOf) stopInOwnRuntime(ctx context.Context) error {
	if p.Runtime == "" {
		return nil
	}
	r, err := cri.Connect(p.Runtime)
	if err != nil {
		return err
	}
	if err := errors.Join(r.StopPods(ctx, podGrace), r.Close()); err != nil {
		return fmt.Errorf("cannot stop the Pods in %s: %w; start that runtime", p.Runtime, err)
	}
	return nil
}

func stopInDocker(ctx context.Context) error {
	ids, err := command(ctx, "docker", "ps", "--quiet", "--filter", "label=io.kubernetes.pod.uid")
	if err == nil && ids != "" {
		_, err = command(ctx, "docker", append([]string{"stop"}, strings.Fields(ids)...)...)
	}
	return err
}

// clearHost ends the Pods that K3s leaves running, and undoes their mounts and their network. home is its data dir.
func clearHost(ctx context.Context, k3s settings, home string) (err error) {
	if k3s.isOn("docker") {
		err = stopInDocker(ctx)
	}
	if err = errors.Join(err, k3s.pods().stopInOwnRuntime(ctx), stopShims(ctx)); err != nil {
		return err
	}
	return errors.Join(k3s.pods().unmount(), deleteLinks(), clearRules(ctx, home), os.RemoveAll("/var/lib/cni"), os.RemoveAll("/run/flannel"))
}

// unmount must miss no volume: the next kubelet would take a mount of the old folder for one of the copy.
func (p podsOf) unmount() error {
	prefixes := []string{"/run/k3s/", "/run/netns/cni-"}
	for _, name := range []string{"pods", "plugins"} {
		if folder, err := filepath.EvalSymlinks(filepath.Join(p.KubeletDir, name)); err == nil && p.KubeletDir != "" {
			prefixes = append(prefixes, folder+"/")
		}
	}
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(m.Mountpoint, prefix) }), false
	})
	for _, m := range slices.Backward(mounts) {
		// One that has gone with its peer is no mount any more.
		if failure := syscall.Unmount(m.Mountpoint, 0); failure != nil && !errors.Is(failure, syscall.EINVAL) && !errors.Is(failure, syscall.ENOENT) {
			err = errors.Join(err, fmt.Errorf("cannot unmount %s: %w; end what uses it", m.Mountpoint, failure))
		} else if strings.HasPrefix(m.Mountpoint, "/run/netns/") {
			_ = os.Remove(m.Mountpoint)
		}
	}
	return err
}

func deleteLinks() error {
	links, err := netlink.LinkList()
	for _, link := range links {
		if k3sLinks.MatchString(link.Attrs().Name) {
			err = errors.Join(err, netlink.LinkDel(link))
		}
	}
	return err
}

// withoutK3s returns the output of iptables-save without K3s's chains and rules.
func withoutK3s(saved string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(saved, "\n"), k3sRule.MatchString), "\n")
}

// clearRules uses the host's iptables of either kind, and those that K3s brings for a host without any.
func clearRules(ctx context.Context, home string) (err error) {
	for _, family := range []string{"iptables", "ip6tables"} {
		for _, program := range []string{family, family + "-nft", family + "-legacy", home + "/data/current/bin/aux/" + family} {
			saved, _ := command(ctx, program+"-save") // one that is missing, or that the kernel lacks, has no rules
			if rest := withoutK3s(saved); rest != saved {
				brief, cancel := context.WithTimeout(ctx, commandTimeout)
				restore := exec.CommandContext(brief, program+"-restore", "--wait")
				restore.Stdin = strings.NewReader(rest + "\n")
				_, failure := output(restore)
				cancel()
				err = errors.Join(err, failure)
			}
		}
	}
	return err
}
