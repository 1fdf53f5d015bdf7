package helmrun

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"helm.sh/helm/v4/pkg/action"
	charts "helm.sh/helm/v4/pkg/chart"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/cli"
	"helm.sh/helm/v4/pkg/registry"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/credentials"

	"quorate.dev/quorate/pkg/addons/helmchart"
)

const fetchTimeout = 2 * time.Minute

// prepare returns a Job's chart and values, once they are known to fit. kept is the version to fetch if the Job names none.
func prepare(j helmchart.Job, kept string) (*chart.Chart, map[string]any, error) {
	values, err := merge(j)
	if err != nil {
		return nil, nil, err
	}
	archive := j.Source.Archive
	if j.Source.Chart != "" {
		j.Source.Version = cmp.Or(j.Source.Version, kept)
		if archive, err = fetch(j.Source, j.Access); err != nil && kept != "" {
			return nil, nil, fmt.Errorf("cannot fetch the chart at the installed version %s: %w; if that is gone, set a version", kept, err)
		} else if err != nil {
			return nil, nil, fmt.Errorf("cannot fetch the chart: %w", err)
		}
	}
	// The check changes its copy.
	var copies [2]*chart.Chart
	for i := range copies {
		if copies[i], err = loader.LoadArchive(bytes.NewReader(archive)); err != nil {
			return nil, nil, fmt.Errorf("cannot read the chart: %w; give an archive from `helm package`", err)
		}
	}
	c := copies[0]
	if c.Metadata.Type == "library" {
		return nil, nil, fmt.Errorf("%s is a library chart, which cannot be installed; name another", c.Name())
	}
	var needed []charts.Dependency
	for _, d := range c.Metadata.Dependencies {
		needed = append(needed, d)
	}
	if err := action.CheckDependencies(c, needed); err != nil {
		return nil, nil, fmt.Errorf("%w; package the chart with --dependency-update", err)
	}
	return c, values, validate(copies[1], values)
}

// fetch is given only URLs. Helm would take anything else for a path on this host.
func fetch(s helmchart.Source, access helmchart.Access) ([]byte, error) {
	// LocateChart takes its registry client only from an action.
	a := action.NewInstall(action.NewConfiguration())
	a.RepoURL, a.Version, a.Username, a.Password = s.Repo, s.Version, access.Username, access.Password
	a.PassCredentialsAll, a.InsecureSkipTLSVerify, a.PlainHTTP = access.PassCredentials, access.InsecureSkipTLSVerify, access.PlainHTTP
	trust := &tls.Config{InsecureSkipVerify: access.InsecureSkipTLSVerify}
	if access.CAs != "" {
		if a.CaFile, trust.RootCAs = "ca.crt", x509.NewCertPool(); !trust.RootCAs.AppendCertsFromPEM([]byte(access.CAs)) {
			return nil, errors.New("repoCA and repoCAConfigMap hold no certificate; give one in PEM")
		}
		if err := os.WriteFile(a.CaFile, []byte(access.CAs), 0o600); err != nil {
			return nil, err
		}
	}
	client, err := registryClient(access, trust)
	if err != nil {
		return nil, err
	}
	a.SetRegistryClient(client)
	path, err := a.LocateChart(s.Chart, cli.New())
	if err != nil {
		return nil, err
	}
	return os.ReadFile(path)
}

// registryClient keeps its credentials in memory: from a file, a Secret's credsStore would name a program to run.
func registryClient(access helmchart.Access, trust *tls.Config) (*registry.Client, error) {
	web := &http.Client{Timeout: fetchTimeout, Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: trust}}
	login := auth.Client{Client: web, Credential: func(context.Context, string) (auth.Credential, error) {
		return auth.Credential{Username: access.Username, Password: access.Password}, nil
	}}
	if access.DockerConfig != nil {
		store, err := credentials.NewMemoryStoreFromDockerConfig(access.DockerConfig)
		if err != nil { // which may quote it
			return nil, errors.New("dockerRegistrySecret holds no Docker config; make it with `kubectl create secret docker-registry`")
		}
		login.Credential = credentials.Credential(store)
	}
	options := []registry.ClientOption{registry.ClientOptHTTPClient(web), registry.ClientOptAuthorizer(login)}
	if access.PlainHTTP {
		options = append(options, registry.ClientOptPlainHTTP())
	}
	return registry.NewClient(options...)
}
