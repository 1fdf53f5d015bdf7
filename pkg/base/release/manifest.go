// Package release fetches, checks and starts other versions of quorate.
//
// A release is an archive of `make package`. It is unpacked inside the data dir,
// and the installed binary starts it, so whatever installed that binary stays in
// charge of it. What may follow what is a pure function.
package release

import (
	"encoding/json"
	"fmt"
	"regexp"
	"runtime"
	"strings"

	semver "k8s.io/apimachinery/pkg/util/version"

	"quorate.dev/quorate/pkg/base/version"
)

// manifestFormat is the version of manifest.json.
const manifestFormat = 1

// Versions are those of the three programs whose order matters.
type Versions struct {
	Quorate    string `json:"quorate"`
	Kubernetes string `json:"kubernetes"`
	Etcd       string `json:"etcd"`
}

// Own returns this binary's.
func Own() Versions {
	kubernetes, _, _ := strings.Cut(version.Kubernetes(), "+")
	return Versions{version.Quorate, kubernetes, version.Etcd()}
}

// Manifest is an archive's manifest.json.
type Manifest struct {
	Format int    `json:"format"`
	Arch   string `json:"arch"`
	Versions
}

// wellFormed also keeps a version safe in a path and a URL.
var wellFormed = regexp.MustCompile(`^v\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?$`)

func parse(text string) (*semver.Version, error) {
	v, err := semver.ParseSemantic(text)
	if err != nil || !wellFormed.MatchString(text) {
		return nil, fmt.Errorf("%.64q is no version such as v0.2.0", text)
	}
	return v, nil
}

// Older reports whether a comes before b. What is no version comes before all that are.
func Older(a, b string) bool {
	x, errA := parse(a)
	y, errB := parse(b)
	return errB == nil && (errA != nil || x.LessThan(y))
}

// ParseManifest reads the manifest of a release for this machine.
func ParseManifest(data []byte) (m Manifest, err error) {
	switch err := json.Unmarshal(data, &m); {
	case err != nil:
		return m, fmt.Errorf("its manifest.json is unreadable: %w", err)
	case m.Format != manifestFormat:
		return m, fmt.Errorf("its manifest has format %d and this quorate reads format %d; upgrade to the release before it first", m.Format, manifestFormat)
	case m.Arch != runtime.GOARCH:
		return m, fmt.Errorf("it is for %.16q, and this host is %s", m.Arch, runtime.GOARCH)
	}
	for _, text := range []string{m.Quorate, m.Kubernetes, m.Etcd} {
		if _, err := parse(text); err != nil {
			return m, fmt.Errorf("its manifest is wrong: %w", err)
		}
	}
	return m, nil
}

// Check refuses versions that may not run in a cluster whose servers have all
// reached minimum. Patch versions of Kubernetes and etcd may go back.
func Check(minimum, next Versions) error {
	for i, p := range []struct{ name, from, to string }{
		{"quorate", minimum.Quorate, next.Quorate}, {"Kubernetes", minimum.Kubernetes, next.Kubernetes}, {"etcd", minimum.Etcd, next.Etcd},
	} {
		from, err := parse(p.from)
		if err != nil { // nothing is known yet
			continue
		}
		to, err := parse(p.to)
		if err != nil {
			return err
		}
		sameMinor := to.Major() == from.Major() && to.Minor() == from.Minor()
		nextMinor := (to.Major() == from.Major() && to.Minor() == from.Minor()+1) || (to.Major() == from.Major()+1 && to.Minor() == 0)
		switch {
		case to.LessThan(from) && (i == 0 || !sameMinor):
			return fmt.Errorf("%s %s would be a downgrade from %s, which all servers have reached; run quorate %s or later", p.name, p.to, p.from, minimum.Quorate)
		case !sameMinor && !nextMinor:
			return fmt.Errorf("%s %s skips a minor version after %s; upgrade all servers to a release with %s v%d.%d first", p.name, p.to, p.from, p.name, from.Major(), from.Minor()+1)
		}
	}
	return nil
}

// MaxSkew is how many minor versions a kubelet may be behind the API servers.
const MaxSkew = 3

// KubeletTooOld reports whether a kubelet of one version may not run with API servers of another.
func KubeletTooOld(kubelet, apiServers string) bool {
	own, ownErr := parse(kubelet)
	servers, err := parse(apiServers)
	return ownErr == nil && err == nil && servers.Major() == own.Major() && servers.Minor() > own.Minor()+MaxSkew
}

// Lowest returns the versions that all have reached.
func Lowest(all ...Versions) (lowest Versions) {
	lower := func(a, b string) string {
		if a == "" || Older(b, a) {
			return b
		}
		return a
	}
	for _, v := range all {
		lowest = Versions{lower(lowest.Quorate, v.Quorate), lower(lowest.Kubernetes, v.Kubernetes), lower(lowest.Etcd, v.Etcd)}
	}
	return lowest
}
