package node

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
)

const (
	anyRegistry = "*"
	// Images name Docker Hub in the first way, and containerd calls it in the second.
	dockerHub, dockerHubHost = "docker.io", "registry-1.docker.io"
)

// configFor returns a host's settings. Each part comes from its own entry, or else from "*".
func (r registries) configFor(host string) registryConfig {
	own, alias, fallback := r.Configs[host], registryConfig{}, r.Configs[anyRegistry]
	if other, ok := map[string]string{dockerHub: dockerHubHost, dockerHubHost: dockerHub}[host]; ok {
		alias = r.Configs[other]
	}
	return registryConfig{Auth: cmp.Or(own.Auth, alias.Auth, fallback.Auth), TLS: cmp.Or(own.TLS, alias.TLS, fallback.TLS)}
}

// hostsFiles returns containerd's hosts.toml for each registry that needs one.
func (r registries) hostsFiles() map[string]string {
	files := map[string]string{}
	for _, name := range slices.Concat(slices.Collect(maps.Keys(r.Configs)), slices.Collect(maps.Keys(r.Mirrors))) {
		if _, mirrored := r.Mirrors[name]; name == dockerHubHost && !mirrored {
			name = dockerHub
		}
		m, mirrored := r.Mirrors[name]
		if !mirrored {
			m = r.Mirrors[anyRegistry]
		}
		files[strings.Replace(name, anyRegistry, "_default", 1)] = r.configFor(name).TLS.toml() + r.mirrorTables(m)
	}
	return files
}

func (r registries) mirrorTables(m mirror) string {
	var text strings.Builder
	prefix, _ := m.prefix() // checked when it was read, as the endpoints were
	written := map[string]bool{}
	for _, endpoint := range m.Endpoints {
		u, _ := url.Parse(endpoint)
		path := strings.Trim(u.Path, "/")
		if prefix != "" {
			path = cmp.Or(path, "v2") + "/" + prefix
			endpoint = u.Scheme + "://" + u.Host + "/" + path
		}
		if written[endpoint] { // TOML allows no table twice
			continue
		}
		written[endpoint] = true
		fmt.Fprintf(&text, "\n[host.%s]\ncapabilities = [\"pull\", \"resolve\"]\n%s", quote(endpoint), r.configFor(u.Host).TLS.toml())
		if path != "" && path != "v2" {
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

// namedHosts lists the hosts under configs and the mirrors' endpoints, as containerd calls them. Only
// these get the credentials of "*", so an image's name cannot send those anywhere else.
func (r registries) namedHosts() []string {
	hosts := maps.Clone(r.Configs)
	if hosts == nil {
		return nil
	}
	for _, m := range r.Mirrors {
		for _, endpoint := range m.Endpoints {
			u, _ := url.Parse(endpoint) // checked when it was read
			hosts[u.Host] = registryConfig{}
		}
	}
	if _, named := hosts[dockerHub]; named {
		hosts[dockerHubHost] = registryConfig{}
	}
	delete(hosts, dockerHub)
	delete(hosts, anyRegistry)
	return slices.Sorted(maps.Keys(hosts))
}

// credentialTables returns the part of containerd's config.toml that holds credentials.
func (r registries) credentialTables() string {
	var text strings.Builder
	for _, host := range r.namedHosts() {
		if a := r.configFor(host).Auth; a != nil {
			fmt.Fprintf(&text, "\n[plugins.\"io.containerd.cri.v1.images\".registry.configs.%s.auth]\nusername = %s\npassword = %s\nauth = %s\nidentitytoken = %s\n",
				quote(host), quote(a.Username), quote(a.Password), quote(a.Auth), quote(a.IdentityToken))
		}
	}
	return text.String()
}
