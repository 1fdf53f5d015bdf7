// Flanneld connects this node's Pods to those of the others, with flannel's
// vxlan or host-gw backend, and writes the CNI configuration once that works.
//
// It undoes nothing when it stops, because Pods outlive it. It exits with an
// error when its Node is replaced, and expects to be started again.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/flannel-io/flannel/pkg/backend"
	_ "github.com/flannel-io/flannel/pkg/backend/hostgw"
	_ "github.com/flannel-io/flannel/pkg/backend/vxlan"
	"github.com/flannel-io/flannel/pkg/subnet/kube"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
)

const annotationPrefix = "flannel.alpha.coreos.com"

type options struct {
	node, kubeconfig, netConf, nodeIPs, iface, cniConf, ipamDir string
	ipv6Masq                                                    bool
}

func main() {
	o := options{node: os.Getenv("NODE_NAME")}
	flag.StringVar(&o.kubeconfig, "kubeconfig", "", "kubeconfig `file`")
	flag.StringVar(&o.netConf, "net-conf", "", "flannel's net-conf.json `file`")
	flag.StringVar(&o.nodeIPs, "node-ip", "", "this node's `addresses`, one of each family, separated by a comma")
	flag.StringVar(&o.iface, "iface", "", "`interface` that reaches other nodes (default: the one that has --node-ip)")
	flag.BoolVar(&o.ipv6Masq, "ipv6-masq", false, "masquerade IPv6 traffic that leaves the cluster")
	flag.StringVar(&o.cniConf, "cni-conf", "", "CNI configuration `file` to write")
	flag.StringVar(&o.ipamDir, "ipam-dir", "", "`folder` that records the addresses of Pods")
	klog.InitFlags(nil)
	flag.Parse()
	if o.node == "" || o.kubeconfig == "" || o.netConf == "" || o.nodeIPs == "" || o.cniConf == "" || o.ipamDir == "" {
		klog.Exit("NODE_NAME, --kubeconfig, --net-conf, --node-ip, --cni-conf and --ipam-dir are required")
	}

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	if err := run(ctx, o); ctx.Err() == nil {
		klog.Exit(err)
	}
	klog.Flush()
}

// run returns only when ctx ends or something fails.
func run(ctx context.Context, o options) error {
	nodes, err := newNodeWatch(o.kubeconfig, o.node)
	if err != nil {
		return err
	}
	klog.Infof("Waiting for Node %s to have a Pod CIDR", o.node)
	node, err := nodes.until(ctx, func(n *corev1.Node) bool { return n.Spec.PodCIDR != "" })
	if err != nil {
		return err
	}
	network, err := connect(ctx, o)
	if err != nil {
		return err
	}
	klog.Infof("Pod network is ready on %v with MTU %d", node.Spec.PodCIDRs, network.MTU())

	ended := make(chan error, 2)
	go func() {
		network.Run(ctx)
		ended <- errors.New("the backend stopped")
	}()
	go func() {
		// The lease lives in the Node's annotations, and flannel writes them only once.
		_, err := nodes.until(ctx, func(n *corev1.Node) bool { return n.UID != node.UID })
		if err == nil {
			err = fmt.Errorf("node %s was registered anew and needs a new lease", o.node)
		}
		ended <- err
	}()
	return <-ended
}

// connect takes the node's lease and prepares the host for Pods.
func connect(ctx context.Context, o options) (backend.Network, error) {
	subnets, err := kube.NewSubnetManager(ctx, "", o.kubeconfig, annotationPrefix, o.netConf, false)
	if err != nil {
		return nil, err
	}
	config, err := subnets.GetNetworkConfig(ctx)
	if err != nil {
		return nil, err
	}
	uplink, err := findUplink(config, o.nodeIPs, o.iface)
	if err != nil {
		return nil, err
	}
	if err := enableForwarding(config, uplink.IfaceName); err != nil {
		return nil, fmt.Errorf("enable IP forwarding: %w", err)
	}
	driver, err := backend.NewManager(ctx, subnets, uplink).GetBackend(config.BackendType)
	if err != nil {
		return nil, err
	}
	network, err := driver.RegisterNetwork(ctx, &sync.WaitGroup{}, config)
	if err != nil {
		return nil, fmt.Errorf("start the %s backend on %s: %w", config.BackendType, uplink.IfaceName, err)
	}
	if err := installRules(ctx, config, network.Lease(), o.ipv6Masq); err != nil {
		return nil, err
	}
	// Last, because this file is what makes the Node ready.
	return network, writeCNI(o.cniConf, conflist(config, network.Lease(), network.MTU(), o.ipamDir))
}
