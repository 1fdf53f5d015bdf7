package server

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/sirupsen/logrus"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/util/wait"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/base/version"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/kube/controlplane"
	"quorate.dev/quorate/pkg/recovery/k3s"
)

// stepTimeout is how long an API server has to become ready as an older version.
const stepTimeout = 10 * time.Minute

// welcome answers a K3s host that is about to follow.
func (p *parts) welcome(ctx context.Context, _ none) (k3s.Welcome, error) {
	origin, err := k3s.OriginRecord.Get(ctx, p.cluster.Etcd)
	if err == nil && origin.Revision == 0 {
		err = serverapi.Errorf(http.StatusConflict, "this cluster was not taken over from K3s; give --server the server on which `quorate takeover k3s` ran first")
	}
	return k3s.Welcome{Origin: origin.Value, Settings: p.id.Settings}, err
}

// stepUp has the API server start as each minor version between K3s's and its own, as Kubernetes skips none.
// It listens where no client looks for it, as the kubelets and controllers of this release would be too new.
func (p *parts) stepUp(ctx context.Context, program controlplane.Program) error {
	if p.id.Minor == 0 {
		return nil
	}
	for minor := p.id.Minor + 1; minor < utilversion.MustParse(version.Kubernetes()).Minor(); minor++ {
		logrus.Infof("Starting the API server once as Kubernetes 1.%d", minor)
		if err := p.startAs(ctx, program.Program, minor); err != nil {
			return fmt.Errorf("the API server has not become ready as Kubernetes 1.%d (%w); its log says why", minor, err)
		}
		if err := state.Open(p.dir).SteppedTo(minor); err != nil {
			return err
		}
	}
	return state.Open(p.dir).SteppedTo(0)
}

func (p *parts) startAs(ctx context.Context, program process.Program, minor uint) error {
	ready, err := kube.ReadyCheck(kube.AnyConfig(p.dir.CA(datadir.ServerCA).Cert, p.dir.Leaf(datadir.Supervisor)))
	if err != nil {
		return err
	}
	free, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(p.cfg.LocalIP(), 0)))
	if err != nil {
		return err
	}
	address := free.Addr().(*net.TCPAddr)
	if err := free.Close(); err != nil {
		return err
	}
	program.Extra = append(slices.Clone(program.Extra),
		config.Arg{Name: "emulated-version", Value: fmt.Sprint("1.", minor)}, config.Arg{Name: "endpoint-reconciler-type", Value: "none"},
		config.Arg{Name: "watch-cache", Value: "false"}, // which would load every object
		config.Arg{Name: "bind-address", Value: address.IP.String()}, config.Arg{Name: "secure-port", Value: strconv.Itoa(address.Port)})
	running := process.NewGroup(nil)
	defer running.Stop()
	defer running.Kill() // it has no client to drain
	running.Run(program.Run)
	return wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, stepTimeout, false, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
		defer cancel()
		return ready(ctx, address.String()) == nil, nil
	})
}
