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

check_vet() { in_modules go vet -tags bench ./... && go vet -tags failpoints ./pkg/failpoint; }

check_golangci() {
	local binary
	binary=$(scripts/tools.sh golangci-lint) && in_modules "$binary" run ./... && "$binary" run --build-tags failpoints ./pkg/failpoint
}

(($#)) || set -- gofmt shellcheck tidy generated vet golangci
failed=()
for check in "$@"; do
	have "check_$check" || die "unknown check $check"
	heading "$check"
	"check_$check" || failed+=("$check")
done
((${#failed[@]} == 0)) || die "failed: ${failed[*]}"
