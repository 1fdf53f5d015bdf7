package agent

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/base/version"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/kube/node"
	"quorate.dev/quorate/pkg/kube/node/payload"
	"quorate.dev/quorate/pkg/rollout/trial"
)

// Check reports whether this binary could take over from the agent that is running with cfg.
func Check(cfg *config.Node) error {
	if !payload.Available() {
		return errors.New("it was built without the container runtime")
	}
	return cmp.Or(node.CheckSettings(context.Background(), cfg), datadir.Dir(cfg.DataDir).CheckFormat())
}

// seeTrialThrough keeps the release that has just been started if the Node becomes Ready on it, and otherwise goes back.
func (a *agent) seeTrialThrough(ctx context.Context) error {
	began := time.Now()
	judge := trial.ForAgent.Begin(began)
	for watched.Pause(ctx, time.Second, nil) {
		ready := a.isReadySince(ctx, began)
		judge.Upset(a.lastExit.Get())
		switch judge.Look(ready, time.Now()) {
		case trial.Keep:
			logrus.Infof("The Node is Ready on release %s, which stays", version.Quorate)
			defer a.news.Fire()
			a.onTrial.Store(false)
			return cmp.Or(a.releases.Settle(), a.releases.Confirm())
		case trial.Drop:
			logrus.Warnf("The Node has not become Ready on release %s in %s; going back", version.Quorate, trial.ForAgent.Deadline)
			state, err := a.releases.Store.State()
			if err != nil {
				return err
			}
			if err = a.releases.Store.SetState(release.State{Current: state.Previous, Dropped: version.Quorate}); err == nil {
				a.end(ErrRestart)
			}
			return err
		}
	}
	return nil
}

// isReadySince reports whether a kubelet that started after a time has reported the Node as Ready.
func (a *agent) isReadySince(ctx context.Context, start time.Time) bool {
	rest := kube.AnyConfig(a.dir.NodeCA(datadir.ServerCA), a.dir.NodeCert(datadir.KubeletClient))
	rest.Host, rest.Timeout = "https://"+node.Balancer(a.cfg).String(), kube.Timeout
	client, err := typedcore.NewForConfig(rest)
	if err != nil {
		return false
	}
	own, err := client.Nodes().Get(ctx, a.cfg.Name, metav1.GetOptions{})
	if err != nil {
		return false
	}
	ready := kube.Condition(own, corev1.NodeReady)
	return ready.Status == corev1.ConditionTrue && ready.LastHeartbeatTime.After(start)
}

func (a *agent) noteExit(e process.Event) {
	if e.Kind == process.Exited {
		a.lastExit.Set(time.Now())
	}
}
