package node

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/limited"
)

// registries is registries.yaml, in K3s's format.
type registries struct {
	Mirrors map[string]mirror         `yaml:"mirrors"`
	Configs map[string]registryConfig `yaml:"configs"`
}

type mirror struct {
	Endpoints endpoints `yaml:"endpoint"`
	// Rewrite maps a pattern for an image's name to its name on the endpoints.
	Rewrite map[string]string `yaml:"rewrite"`
}

// endpoints takes a single URL for a list of one.
type endpoints []string

func (e *endpoints) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		*e = endpoints{node.Value}
		return nil
	}
	return node.Decode((*[]string)(e))
}

type registryConfig struct {
	Auth *registryAuth `yaml:"auth"`
	TLS  registryTLS   `yaml:"tls"`
}

type registryAuth struct {
	Username      string `yaml:"username"`
	Password      string `yaml:"password"`
	Auth          string `yaml:"auth"`
	IdentityToken string `yaml:"identity_token"`
}

type registryTLS struct {
	CAFile     string `yaml:"ca_file"`
	CertFile   string `yaml:"cert_file"`
	KeyFile    string `yaml:"key_file"`
	SkipVerify bool   `yaml:"insecure_skip_verify"`
}

var (
	// A registry's name becomes a folder's.
	registryName = regexp.MustCompile(`^(\*|[A-Za-z0-9\[][A-Za-z0-9.:\]-]*)$`)
	// The YAML library quotes values and Go types in its errors. Neither is for the log.
	yamlNoise = regexp.MustCompile("`[^`]*` | in type \\S+| into \\S+")
)

// readRegistries reads the file at path, which only by default may be absent.
func readRegistries(path string) (r registries, err error) {
	data, err := limited.ReadFileOrPipe(path, maxRegistriesFile)
	if errors.Is(err, fs.ErrNotExist) && path == config.DefaultRegistries {
		return r, nil
	} else if err != nil {
		return r, fmt.Errorf("%w; correct --private-registry", err)
	}
	if r, err = parseRegistries(data); err != nil {
		return r, fmt.Errorf("%s: %w", path, err)
	}
	return r, nil
}

func parseRegistries(data []byte) (r registries, err error) {
	if err := checkRegistriesLimits(data); err != nil {
		return r, err
	}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	decoder.KnownFields(true)
	if err := decoder.Decode(&r); err != nil && !errors.Is(err, io.EOF) {
		if slip := limited.BehindYAMLError(err, data); slip != nil {
			return r, slip
		}
		cause := strings.Join(strings.Fields(yamlNoise.ReplaceAllString(err.Error(), "")), " ")
		return r, fmt.Errorf("%s; the keys are mirrors.NAME.endpoint, mirrors.NAME.rewrite, configs.NAME.auth and configs.NAME.tls", cause)
	}
	for name, m := range r.Mirrors {
		if !registryName.MatchString(name) {
			return r, fmt.Errorf("the mirror name %q is not a registry; write HOST, HOST:PORT or \"*\"", name)
		}
		for i, endpoint := range m.Endpoints {
			if !strings.Contains(endpoint, "://") {
				m.Endpoints[i] = "https://" + endpoint
			}
			if u, err := url.Parse(m.Endpoints[i]); err != nil || u.Host == "" || u.User != nil || (u.Scheme != "https" && u.Scheme != "http") {
				return r, fmt.Errorf("endpoint %d of mirror %s is not a URL; write https://HOST[:PORT], with credentials under configs", i+1, name)
			}
		}
		if _, ok := m.prefix(); !ok {
			return r, fmt.Errorf(`the rewrite of mirror %s does more than add a prefix, which is all that containerd can do; write "(.*)": "PREFIX/$1"`, name)
		}
	}
	for name := range r.Configs {
		if !registryName.MatchString(name) {
			return r, fmt.Errorf(`the configs name %q is not a registry; write HOST, HOST:PORT or "*", with no scheme`, name)
		}
	}
	hub, host := r.Configs[dockerHub].Auth, r.Configs[dockerHubHost].Auth
	switch {
	case hub != nil && host != nil && *hub != *host:
		return r, fmt.Errorf("configs has different credentials for %s and %s, which are one registry; keep one", dockerHub, dockerHubHost)
	case r.Configs[anyRegistry].Auth != nil && len(r.namedHosts()) == 0:
		return r, errors.New(`containerd sends credentials only to hosts that it is given by name; move them from "*" to each registry under configs`)
	}
	return r, r.checkHostsSize()
}

var (
	wholeName = regexp.MustCompile(`^\^?\(\.[*+]\)\$?$`)
	prefixed  = regexp.MustCompile(`^/?([a-z0-9._/-]+)/\$(1|\{1\})$`)
)

// prefix returns what the mirror's rewrite puts before each name. ok is false if it does anything else.
func (m mirror) prefix() (prefix string, ok bool) {
	for pattern, replacement := range m.Rewrite {
		parts := prefixed.FindStringSubmatch(replacement)
		if len(m.Rewrite) > 1 || !wholeName.MatchString(pattern) || parts == nil {
			return "", false
		}
		prefix = parts[1]
	}
	return prefix, true
}
