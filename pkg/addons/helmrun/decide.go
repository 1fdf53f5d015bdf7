package helmrun

import (
	"fmt"
	"path"
	"strconv"
	"strings"
	"time"

	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"

	"quorate.dev/quorate/pkg/addons/helmchart"
	"quorate.dev/quorate/pkg/apis/helm/v1"
)

// The labels on a release's records. Helm copies them to later revisions, so labelRevision tells which ones a Job made.
const (
	labelOwner    = helmchart.LabelOwner
	labelDigest   = "quorate.dev/digest"
	labelRevision = "quorate.dev/revision"
)

// A step is one thing to have Helm do.
type step string

const (
	unlock    step = "unlock"
	uninstall step = "uninstall"
	install   step = "install"
	upgrade   step = "upgrade"
)

// decide returns the steps of a Job. last is the release's latest revision, or nil, and installed is set if any has been deployed.
func decide(j helmchart.Job, last *release.Release, installed bool, now time.Time) ([]step, error) {
	again := upgrade
	if !installed { // an upgrade would leave out the chart's install hooks
		again = install
	}
	if last == nil || last.Info.Status == common.StatusUninstalled {
		if j.Uninstall {
			return nil, nil
		}
		return []step{install}, nil
	}
	own, status := j.Adopt || last.Labels[labelOwner] == j.Owner, last.Info.Status
	byJob := last.Labels[labelRevision] == strconv.Itoa(last.Version)
	switch {
	case !own && j.Uninstall:
		return nil, nil
	case !own:
		return nil, fmt.Errorf("release %s/%s was not installed by this HelmChart; rename the HelmChart, or annotate it with %s=true", j.Namespace, j.Name, helmchart.AnnotationAdopt)
	case j.Uninstall:
		return []step{uninstall}, nil
	case status == common.StatusUninstalling:
		return []step{uninstall, install}, nil
	// Only one Job runs at a time, so one that is on record as running was cut off. Someone's own helm may still be at work.
	case status.IsPending() && !byJob && now.Sub(last.Info.LastDeployed) < j.Timeout:
		return nil, fmt.Errorf("revision %d is %s, by another helm; it has %s to finish", last.Version, status, j.Timeout)
	case status.IsPending():
		return []step{unlock, again}, nil
	case status == common.StatusDeployed && (j.AsIs || byJob && last.Labels[labelDigest] == j.Digest):
		return nil, nil
	case status != common.StatusFailed || last.Info.Description == interrupted:
	case j.FailurePolicy == v1.Reinstall:
		return []step{uninstall, install}, nil
	case j.FailurePolicy == v1.Abort && last.Labels[labelDigest] == j.Digest:
		return nil, fmt.Errorf("%s; as failurePolicy is abort, it stays so until the HelmChart changes", last.Info.Description)
	}
	return []step{again}, nil
}

// keptVersion returns the version to fetch for a Job that names none, or "" for the latest. deployed is the latest revision that has been, or nil.
func keptVersion(j helmchart.Job, deployed *release.Release) string {
	source, name := j.Source, path.Base(j.Source.Chart)
	untagged := strings.HasPrefix(source.Chart, "oci://") && !strings.ContainsAny(name, ":@")
	known := j.Installed.Source != ""
	switch {
	case source.Version != "", source.Repo == "" && !untagged, known && j.Installed.Source != source.Digest():
		return ""
	// A release that was adopted does not say where it came from.
	case deployed != nil && deployed.Chart != nil && deployed.Chart.Name() == name:
		return deployed.Chart.Metadata.Version
	}
	return j.Installed.Version
}
