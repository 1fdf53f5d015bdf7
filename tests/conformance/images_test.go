//go:build conformance

package conformance

import (
	"os"
	"runtime"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

// Each script fills the folder of one layer. $PROGRAMS is what scripts/conformance-programs.sh built,
// and $DEBIAN a root file system with static builds of bash and busybox, nginx, dig, curl, netcat, socat and ip.
const (
	busyboxFiles = `
		mkdir -p bin etc home root tmp usr/bin usr/sbin var/www; chmod 1777 tmp
		cp "$DEBIAN/bin/busybox" bin
		# Debian's busybox drops variables with names such as data-1, so the sh on the PATH is bash.
		install -D "$DEBIAN/bin/bash-static" usr/local/bin/sh
		for applet in $(bin/busybox --list); do [ -e "bin/$applet" ] || ln bin/busybox "bin/$applet"; done
		printf '%s\n' root:x:0:0:root:/root:/bin/sh nobody:x:65534:65534:nobody:/home:/bin/false >etc/passwd
		printf '%s\n' root:x:0: nobody:x:65534: >etc/group`

	// Upstream's is built on Alpine, where busybox supplies every small command.
	agnhostFiles = `
		mkdir -p etc uploads usr/local/bin
		cp "$PROGRAMS/agnhost" "$PROGRAMS"/source/agnhost/porter/localhost.* .
		ln -s agnhost agnhost-2
		for applet in $("$DEBIAN/bin/busybox" --list); do
			chroot "$DEBIAN" sh -c 'command -v "$0"' "$applet" >/dev/null || ln -s /bin/busybox "usr/local/bin/$applet"
		done
		echo 'NAME="Debian, standing in for Alpine Linux"' >etc/os-release # the test of image volumes reads this
		{ cat "$DEBIAN/etc/passwd"; echo user-defined-in-image:x:1000:1000::/:/bin/sh; } >etc/passwd
		{ cat "$DEBIAN/etc/group"; echo user-defined-in-image:x:1000:; echo group-defined-in-image:x:50000:user-defined-in-image; } >etc/group`

	nginxFiles = `
		mkdir -p etc/nginx usr/share/nginx/html
		cp "$DEBIAN/usr/share/nginx/html/index.html" usr/share/nginx/html
		echo 'daemon off; error_log stderr notice; events {} http { server { listen 80; root /usr/share/nginx/html; } }' >etc/nginx/nginx.conf`
)

// standIns returns the images that the suite's conformance tests run, by the repositories that it pulls them from.
func standIns(t *testing.T) map[string]v1.Image {
	layer := func(script string) v1.Layer {
		dir := t.TempDir()
		require.NoError(t, os.Chmod(dir, 0o755))
		lab.Run(t, `cd "$1"; PROGRAMS=$2 DEBIAN=$3; umask 022; `+script, dir, programs, debian)
		return lab.Layer(t, dir)
	}
	image := func(config v1.Config, layers ...v1.Layer) v1.Image {
		config.Env = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
		return lab.Image(t, runtime.GOARCH, config, layers...)
	}
	words := strings.Fields
	base, busybox, agnhost := lab.Layer(t, debian), layer(busyboxFiles), layer(agnhostFiles)
	website := func(name string) v1.Image {
		return image(v1.Config{Entrypoint: words("/agnhost"), Cmd: words("test-webserver")}, base, agnhost, layer(`cp "$PROGRAMS/source/`+name+`"/html/* .`))
	}
	return map[string]v1.Image{
		"e2e-test-images/agnhost":           image(v1.Config{Entrypoint: words("/agnhost"), Cmd: words("pause")}, base, agnhost),
		"e2e-test-images/busybox":           image(v1.Config{Cmd: words("sh")}, busybox),
		"e2e-test-images/glibc-dns-testing": image(v1.Config{Cmd: words("bash")}, base),
		"e2e-test-images/kitten":            website("kitten"),
		"e2e-test-images/nautilus":          website("nautilus"),
		"e2e-test-images/nginx":             image(v1.Config{Cmd: words("nginx"), StopSignal: "SIGQUIT"}, base, layer(nginxFiles)),
		"e2e-test-images/nonewprivs":        image(v1.Config{Cmd: words("nnp")}, busybox, layer(`install -D -m 6755 "$PROGRAMS/nnp" usr/local/bin/nnp`)),
		"e2e-test-images/nonroot":           image(v1.Config{Cmd: words("sh"), User: "1234"}, busybox),
		"e2e-test-images/sample-apiserver":  image(v1.Config{Entrypoint: words("/sample-apiserver")}, busybox, layer(`cp "$PROGRAMS/sample-apiserver" .`)),
		"etcd":                              image(v1.Config{}, busybox, layer(`install -D "$PROGRAMS/etcd" usr/local/bin/etcd`)),
		"pause":                             image(v1.Config{Entrypoint: words("/pause"), User: "65535:65535"}, layer(`cp "$PROGRAMS/pause" .`)),
	}
}

// tagged gives each stand-in the tags that the suite lists for its repository.
func tagged(t *testing.T, standIns map[string]v1.Image, listing string) map[string]v1.Image {
	images := map[string]v1.Image{}
	for _, line := range harness.Lines(listing) {
		_, tag, _ := strings.Cut(line, "/")
		if repository, _, _ := strings.Cut(tag, ":"); standIns[repository] != nil {
			// Tests that change a Pod's image expect another image, not only another name.
			config, err := standIns[repository].ConfigFile()
			require.NoError(t, err)
			config.Config.Labels = map[string]string{"stand-in-for": line}
			layers, err := standIns[repository].Layers()
			require.NoError(t, err)
			images[tag] = lab.Image(t, runtime.GOARCH, config.Config, layers...)
		}
	}
	return images
}
