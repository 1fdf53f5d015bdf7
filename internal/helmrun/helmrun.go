// Package helmrun is the child process that does a HelmChart's Job with Helm's SDK.
package helmrun

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"helm.sh/helm/v4/pkg/action"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/cli"
	"helm.sh/helm/v4/pkg/kube"
	releases "helm.sh/helm/v4/pkg/release"
	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	"helm.sh/helm/v4/pkg/storage/driver"

	"quorate.dev/quorate/internal/helmchart"
)

const (
	maxHistory = 10
	// interrupted describes a revision that was unlocked.
	interrupted = "Interrupted before it had finished"
)

// Main does the Job on standard input, and returns the exit status.
func Main() int {
	// If memory runs out, the kernel ends this process before any other. A server is safe without it.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0)
	var j helmchart.Job
	if err := json.NewDecoder(os.Stdin).Decode(&j); err != nil {
		fmt.Fprintln(os.Stderr, "quorate: only a server runs this program")
		return 2
	}
	results := json.NewEncoder(os.Stdout)
	os.Stdout = os.Stderr // the SDK prints warnings there
	done, err := run(j)
	result := helmchart.Result{Done: done}
	if err != nil {
		result.Failure = err.Error()
	}
	if results.Encode(result) != nil {
		return 1
	}
	return 0
}

type runner struct {
	helmchart.Job
	helm   *action.Configuration
	chart  *chart.Chart
	values map[string]any
}

func run(j helmchart.Job) (done string, err error) {
	// Under any other name, the helm command would find its fields held by a stranger.
	kube.ManagedFieldsManager = "helm"
	settings := cli.New()
	settings.SetNamespace(j.Namespace)
	r := runner{Job: j, helm: action.NewConfiguration()}
	if err := r.helm.Init(settings.RESTClientGetter(), j.Namespace, string(j.Driver)); err != nil {
		return "", err
	}
	last, err := r.last()
	if err != nil {
		return "", err
	}
	r.helm.Releases.MaxHistory = maxHistory
	history, err := r.helm.Releases.History(j.Name)
	if err != nil && !errors.Is(err, driver.ErrReleaseNotFound) {
		return "", err
	}
	steps, err := decide(j, last, slices.ContainsFunc(history, wasDeployed), time.Now())
	if err != nil {
		return "", err
	}
	// Unlocking comes first, so that a repository which is away keeps no release locked. Nothing is uninstalled without a chart in hand.
	if slices.Contains(steps, unlock) {
		last.SetStatus(common.StatusFailed, interrupted)
		if err := r.helm.Releases.Update(last); err != nil {
			return "", err
		}
	}
	if slices.Contains(steps, install) || slices.Contains(steps, upgrade) {
		if r.chart, r.values, err = prepare(j, settings); err != nil {
			return "", err
		}
	}
	for _, s := range steps {
		if err := r.do(s); err != nil {
			return "", err
		}
	}
	return r.describe()
}

func wasDeployed(revision releases.Releaser) bool {
	known, ok := revision.(*release.Release)
	return ok && (known.Info.Status == common.StatusDeployed || known.Info.Status == common.StatusSuperseded)
}

func (r runner) last() (*release.Release, error) {
	last, err := r.helm.Releases.Last(r.Name)
	if errors.Is(err, driver.ErrReleaseNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if known, ok := last.(*release.Release); ok {
		return known, nil
	}
	return nil, errors.New("the release is in a later Helm's format; upgrade quorate")
}

func (r runner) do(s step) error {
	last, err := r.last()
	if err != nil {
		return err
	}
	labels := map[string]string{labelOwner: r.Owner, labelDigest: r.Digest, labelRevision: "1"}
	if last != nil {
		labels[labelRevision] = strconv.Itoa(last.Version + 1)
	}
	// The schemas have been checked already, without Helm's access to files.
	switch s {
	case install:
		a := action.NewInstall(r.helm)
		a.ReleaseName, a.Namespace, a.CreateNamespace, a.Replace = r.Name, r.Namespace, r.CreateNamespace, true
		a.Labels, a.Timeout, a.WaitStrategy, a.SkipSchemaValidation = labels, r.Timeout, kube.HookOnlyStrategy, true
		a.ServerSideApply, a.ForceConflicts, a.TakeOwnership = r.ServerSide != "false", r.ForceConflicts, r.TakeOwnership
		_, err = a.Run(r.chart, r.values)
	case upgrade:
		a := action.NewUpgrade(r.helm)
		a.Namespace, a.ResetValues, a.MaxHistory = r.Namespace, true, maxHistory
		a.Labels, a.Timeout, a.WaitStrategy, a.SkipSchemaValidation = labels, r.Timeout, kube.HookOnlyStrategy, true
		a.ServerSideApply, a.ForceConflicts, a.TakeOwnership = r.ServerSide, r.ForceConflicts, r.TakeOwnership
		_, err = a.Run(r.Name, r.chart, r.values)
	case uninstall:
		a := action.NewUninstall(r.helm)
		a.Timeout, a.WaitStrategy, a.IgnoreNotFound, a.DeletionPropagation = r.Timeout, kube.HookOnlyStrategy, true, "background"
		_, err = a.Run(r.Name)
	case unlock:
	}
	return err
}

func (r runner) describe() (string, error) {
	last, err := r.last()
	if last == nil {
		return fmt.Sprintf("release %s/%s is uninstalled", r.Namespace, r.Name), err
	}
	return fmt.Sprintf("release %s/%s is %s: revision %d, chart %s %s", r.Namespace, r.Name, last.Info.Status, last.Version, last.Chart.Name(), last.Chart.Metadata.Version), nil
}
