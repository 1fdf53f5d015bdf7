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
	"helm.sh/helm/v4/pkg/kube"
	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	"helm.sh/helm/v4/pkg/storage/driver"

	"quorate.dev/quorate/pkg/addons/helmchart"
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
	limit := &rights{authors: j.Authors}
	result, err := run(j, limit)
	if err != nil {
		result = helmchart.Result{Failure: redact(err.Error(), j), Forbidden: limit.refused.Load()}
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

func run(j helmchart.Job, limit *rights) (none helmchart.Result, err error) {
	// Under any other name, the helm command would find its fields held by another manager.
	kube.ManagedFieldsManager = "helm"
	r := runner{Job: j}
	if r.helm, err = connect(j, limit); err != nil {
		return none, err
	}
	last, deployed, err := r.revisions()
	if err != nil {
		return none, err
	}
	if j.Describe {
		if deployed == nil {
			return none, nil
		}
		return helmchart.Result{Version: deployed.Chart.Metadata.Version}, nil
	}
	steps, err := decide(j, last, deployed != nil, time.Now())
	if err != nil {
		return none, err
	}
	if len(j.Authors) > 0 && len(steps) > 0 && last != nil {
		if err := r.checkReach(last, deployed, slices.Contains(steps, uninstall)); err != nil {
			return none, err
		}
		limit.refused.Store(false)
	}
	// Unlocking comes first, so that a repository which is away keeps no release locked. Nothing is uninstalled without a chart in hand.
	if slices.Contains(steps, unlock) {
		last.SetStatus(common.StatusFailed, interrupted)
		if err := r.helm.Releases.Update(last); err != nil {
			return none, err
		}
	}
	if slices.Contains(steps, install) || slices.Contains(steps, upgrade) {
		if r.chart, r.values, err = prepare(j, keptVersion(j, deployed)); err != nil {
			return none, err
		}
	}
	for _, s := range steps {
		if err := r.do(s); err != nil {
			return none, err
		}
	}
	return r.describe()
}

// revisions returns the release's latest, and the latest that has been deployed. Either may be nil.
func (r runner) revisions() (last, deployed *release.Release, err error) {
	history, err := r.helm.Releases.History(r.Name)
	if err != nil && !errors.Is(err, driver.ErrReleaseNotFound) {
		return nil, nil, err
	}
	for _, stored := range history {
		revision, known := stored.(*release.Release)
		if !known {
			return nil, nil, errors.New("the release is in a later Helm's format; upgrade quorate")
		}
		if last == nil || revision.Version > last.Version {
			last = revision
		}
		wasDeployed := revision.Info.Status == common.StatusDeployed || revision.Info.Status == common.StatusSuperseded
		if wasDeployed && (deployed == nil || revision.Version > deployed.Version) {
			deployed = revision
		}
	}
	return last, deployed, nil
}

func (r runner) do(s step) error {
	last, _, err := r.revisions()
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

func (r runner) describe() (helmchart.Result, error) {
	last, _, err := r.revisions()
	if last == nil {
		return helmchart.Result{Done: fmt.Sprintf("release %s/%s is uninstalled", r.Namespace, r.Name)}, err
	}
	version := last.Chart.Metadata.Version
	return helmchart.Result{
		Done:    fmt.Sprintf("release %s/%s is %s: revision %d, chart %s %s", r.Namespace, r.Name, last.Info.Status, last.Version, last.Chart.Name(), version),
		Version: version,
	}, nil
}
