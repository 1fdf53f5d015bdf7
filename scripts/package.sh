#!/usr/bin/env bash
# Writes a release archive, a deb and their checksums to dist/, or to DIST.
# VERSION and ARCH are as for build.sh. BINARY packs a native binary instead of building one.
# DEB=no leaves the deb out. QUICK=yes is for tests: it compresses less, and reuses the licence notices of an earlier run.
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

export ARCH=${ARCH:-$(go env GOHOSTARCH)}
[[ $ARCH == amd64 || $ARCH == arm64 ]] || die "ARCH=$ARCH is neither amd64 nor arm64"
dist=${DIST:-dist}

if [[ -n ${BINARY:-} ]]; then
	[[ $ARCH == "$(go env GOHOSTARCH)" ]] || die "BINARY cannot be combined with another machine's ARCH"
	version=$("$BINARY" version | sed -n 's/^quorate //p')
else
	BINARY=bin/quorate-$ARCH
	PAYLOAD=require OUT=$BINARY scripts/build.sh
	version=${VERSION:-$(sed -n 's/^var Quorate = "\(.*\)"$/\1/p' pkg/base/version/version.go)}
fi
[[ -n $version ]] || die "cannot tell the version of $BINARY"

# compiled MODULE reads the binary without running it, as it may be another machine's.
compiled() { go version -m "$BINARY" | awk -v module="$1" '$2 == module { found = $3 } END { print found; exit !found }'; }
kubernetes=$(compiled k8s.io/kubernetes)
etcd=$(compiled go.etcd.io/etcd/server/v3)

mkdir -p "$dist"
# Beside the results, so that each appears whole or not at all.
stage=$(mktemp -d "$(realpath "$dist")/.stage.XXXXXX")
trap 'rm -rf "$stage"' EXIT
release=quorate-$version-linux-$ARCH
files=$stage/$release
umask 022
mkdir "$files"
install -m 755 "$BINARY" "$files/quorate"
install -m 755 install.sh "$files"
install -m 644 LICENSE "$files"
notices=$files/THIRD-PARTY-NOTICES.txt level=6
if [[ ${QUICK:-} == yes ]]; then
	kept=${XDG_CACHE_HOME:-$HOME/.cache}/quorate/notices-$(cat go.sum payload/go.sum scripts/notices.sh | sha256sum | cut -c 1-16) level=1
	if [[ ! -s $kept ]]; then
		mkdir -p "${kept%/*}"
		scripts/notices.sh >"$kept.$$"
		mv "$kept.$$" "$kept"
	fi
	cp "$kept" "$notices"
else
	scripts/notices.sh >"$notices"
fi
cat >"$files/manifest.json" <<JSON
{
  "format": 1,
  "arch": "$ARCH",
  "quorate": "$version",
  "kubernetes": "$kubernetes",
  "etcd": "$etcd"
}
JSON

# Fixed times and owners make the same input give the same checksums.
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
tar -c -C "$stage" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" "$release" |
	gzip -n "-$level" >"$stage/$release.tar.gz"

results=("$release.tar.gz")
if [[ ${DEB:-yes} != no ]]; then
	nfpm=$(scripts/tools.sh nfpm)
	results+=("$release.deb")
	cp -r packaging/* monitoring "$files"
	rm "$files/monitoring/alerts_test.yaml"
	sed -n "/<<'KILLALL'\$/,/^KILLALL\$/p" install.sh | sed '1d;$d' >"$files/quorate-killall.sh"
	chmod 755 "$files/quorate-killall.sh"
	(cd "$files" && VERSION=$version "$nfpm" package --packager deb --target "$stage/$release.deb" >/dev/null)
fi

(cd "$stage" && sha256sum "${results[@]}" >"sha256sum-$ARCH.txt")
for file in "${results[@]}" "sha256sum-$ARCH.txt"; do
	mv -f "$stage/$file" "$dist"
	echo "Wrote $dist/$file"
done
