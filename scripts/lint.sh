#!/usr/bin/env bash
# Usage: lint.sh [CHECK...]
# Runs every check, quickest first, and names all that failed. Changes no file.
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# in_modules COMMAND... runs it in each Go module, even after a failure.
in_modules() {
	local module status=0
	for module in . payload; do
		(cd "$module" && "$@") || status=1
	done
	return "$status"
}

check_gofmt() {
	local changes
	changes=$("$(go env GOROOT)/bin/gofmt" -s -d .) && [[ -z $changes ]] && return
	echo "$changes"
	return 1
}

check_shellcheck() {
	local files
	# Not git's list, which a source archive lacks.
	mapfile -t files < <(find . \( -path ./.git -o -path ./bin -o -path ./dist \) -prune -o -name '*.sh' -print)
	files+=(packaging/{postinst,prerm,postrm})
	scripts/tools.sh shellcheck >/dev/null && shellcheck -x .ci/run "${files[@]}"
}

check_alerts() {
	local promtool
	promtool=$(scripts/tools.sh promtool) && "$promtool" test rules monitoring/alerts_test.yaml
}

check_tidy() { in_modules go mod tidy -diff; }

# Generates in a copy, so that uncommitted work is checked but never touched.
check_generated() {
	mkdir "$scratch/checkout" &&
		tar -c --exclude=./.git --exclude=./bin --exclude=./dist . | tar -x -C "$scratch/checkout" &&
		cp -a "$scratch/checkout" "$scratch/generated" &&
		go -C "$scratch/generated" generate ./... || return
	(cd "$scratch" && diff -ru checkout generated) && return
	echo "Generated files are out of date; run: go generate ./..."
	return 1
}

tags=bench,conformance,mutants,vm

# go vet and three of the linters analyze every dependency from source, which for Kubernetes' servers
# and containerd takes twenty minutes. The thin mains that import those get the compiler and the other linters.
analyzed() { go list -tags "$tags" -f '{{.Dir}}' ./... | grep -vxF -e "$PWD" -e "$PWD/cmd/upstream"; }

check_vet() {
	local packages
	mapfile -t packages < <(analyzed)
	go vet -tags "$tags" "${packages[@]}" && go vet -tags failpoints ./pkg/base/failpoint
}

check_golangci() {
	local binary packages light=(--disable 'govet,staticcheck,unused') status=0
	binary=$(scripts/tools.sh golangci-lint) || return
	mapfile -t packages < <(analyzed)
	"$binary" run "${packages[@]}" || status=1
	"$binary" run --build-tags failpoints ./pkg/base/failpoint || status=1
	"$binary" run "${light[@]}" . ./cmd/upstream || status=1
	(cd payload && "$binary" run "${light[@]}" ./...) || status=1
	return "$status"
}

(($#)) || set -- gofmt shellcheck alerts tidy generated vet golangci
failed=()
for check in "$@"; do
	have "check_$check" || die "unknown check $check"
	heading "$check"
	"check_$check" || failed+=("$check")
done
((${#failed[@]} == 0)) || die "failed: ${failed[*]}"
