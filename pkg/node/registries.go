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

	"quorate.dev/quorate/internal/limited"
	"quorate.dev/quorate/pkg/config"
)

// registries is registries.yaml, in K3s's format.
type registries struct {
	Mirrors map[string]mirror         `yaml:"mirrors"`
	Configs map[string]registryConfig `yaml:"configs"`
}

type mirror struct {
	Endpoints endpoints `yaml:"endpoint"`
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
		cause := strings.Join(strings.Fields(yamlNoise.ReplaceAllString(err.Error(), "")), " ")
		return r, fmt.Errorf("%s; the keys are mirrors.NAME.endpoint, configs.NAME.auth and configs.NAME.tls", cause)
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
	}
	for name := range r.Configs {
		if !registryName.MatchString(name) || name == "*" {
			return r, fmt.Errorf("the configs name %q is not a registry; write HOST or HOST:PORT, with no scheme", name)
		}
	}
	return r, r.checkHostsSize()
}

// hostsFiles returns containerd's hosts.toml for each registry that needs one.
func (r registries) hostsFiles() map[string]string {
	files := map[string]string{}
	for name, c := range r.Configs {
		files[name] = c.TLS.toml() + r.mirrorTables(r.Mirrors["*"])
	}
	for name, m := range r.Mirrors {
		text := r.Configs[name].TLS.toml() + r.mirrorTables(m)
		if name == "*" {
			name = "_default"
		}
		files[name] = text
	}
	return files
}

func (r registries) mirrorTables(m mirror) string {
	var text strings.Builder
	for _, endpoint := range m.Endpoints {
		u, _ := url.Parse(endpoint) // checked when it was read
		fmt.Fprintf(&text, "\n[host.%s]\ncapabilities = [\"pull\", \"resolve\"]\n%s", quote(endpoint), r.Configs[u.Host].TLS.toml())
		if path := strings.Trim(u.Path, "/"); path != "" && path != "v2" {
			text.WriteString("override_path = true\n")
		}
	}
	return text.String()
}

func (t registryTLS) toml() (text string) {
	if t.CAFile != "" {
		text += "ca = " + quote(t.CAFile) + "\n"
	}
	if t.CertFile != "" {
		text += fmt.Sprintf("client = [[%s, %s]]\n", quote(t.CertFile), quote(t.KeyFile))
	}
	if t.SkipVerify {
		text += "skip_verify = true\n"
	}
	return text
}

// credentialHost returns the host that containerd looks a registry's credentials up by.
func credentialHost(registry string) string {
	if registry == "docker.io" {
		return "registry-1.docker.io"
	}
	return registry
}
