#!/usr/bin/env bash
# Prints the licence texts of everything that is compiled into the binary for ARCH.
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

# modules prints "module version dir".
modules() {
	GOARCH=${ARCH:-} go list -deps \
		-f '{{with .Module}}{{if not .Main}}{{with or .Replace .}}{{.Path}} {{.Version}} {{.Dir}}{{end}}{{end}}{{end}}' . &&
		scripts/payload.sh --modules
}

# Nested files cover code that a module has copied from elsewhere.
licence_files() {
	find "$1" -type d \( -name testdata -o -name vendor \) -prune -o -type f ! -name '*.go' \
		\( -iname 'licen[sc]e*' -o -iname 'copying*' -o -iname 'notice*' -o -iname 'patents*' -o -iname unlicense \) -print | LC_ALL=C sort
}

# show TITLE FILE prints each text once, as hundreds of modules share a few.
declare -A shown
show() {
	local text
	text=$(<"$2")$'\n'
	printf '\n======== %s\n\n' "$1"
	if [[ -n ${shown[$text]:-} ]]; then
		echo "The same text as ${shown[$text]}, above."
	else
		shown[$text]=$1
		printf %s "$text"
	fi
}

list=$(modules | LC_ALL=C sort -u)
echo "quorate holds the following software, under these terms."
goroot=$(go env GOROOT)
# Some distributions move Go's licence out of its tree.
for file in "$goroot/LICENSE" "$goroot/../LICENSE" /usr/share/doc/golang-*-go/copyright; do
	[[ ! -f $file ]] || break
done
show "Go $(go env GOVERSION)" "$file"

while read -r module version dir; do
	[[ -n $module ]] || continue
	files=$(licence_files "$dir")
	[[ -n $files ]] || die "$module $version has no licence file"
	while read -r file; do
		show "$module $version: ${file#"$dir"/}" "$file"
	done <<<"$files"
done <<<"$list"

# runc is linked statically against these.
for library in libc6 libseccomp2; do
	file=/usr/share/doc/$library/copyright
	if [[ -f $file ]]; then
		show "$library, in runc" "$file"
	else
		printf '\n======== %s, in runc\n\nUnder the GNU Lesser General Public License, version 2.1.\n' "$library"
	fi
done
[[ ! -f /usr/share/common-licenses/LGPL-2.1 ]] || show "GNU Lesser General Public License" /usr/share/common-licenses/LGPL-2.1
