#!/usr/bin/env bash
# Prints a folder with the source of the last release. Exits with 3 if git does not have that commit.
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

commit=481f58b
folder=${XDG_CACHE_HOME:-$HOME/.cache}/quorate/released-$commit

if [[ ! -d $folder ]]; then
	if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
		echo "Commit $commit, the last release, is not in this checkout; fetch the whole history." >&2
		exit 3
	fi
	mkdir -p "$(dirname "$folder")"
	unpacked=$(mktemp -d "$folder.XXXXXX")
	git archive "$commit" | tar -x -C "$unpacked"
	mv -T "$unpacked" "$folder"
fi
echo "$folder"
