#!/usr/bin/env bash
# Starts three servers on loopback, removes one's etcd member by annotating its
# Node, and brings it back. Checks every result. KEEP=1 leaves the servers running.
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"
# shellcheck source=scripts/demo-lib.sh
source scripts/demo-lib.sh

prefix=etcd.k3s.cattle.io
removal_message='was removed from etcd'

# voters N: etcd has exactly N members, all of them started voters.
voters() {
	local list line count=0
	list=$(ask etcdctl member list) || return
	while read -r line; do
		[[ $line == *', started, '*', false' ]] || return
		count=$((count + 1))
	done <<<"$list"
	((count == $1))
}

# member NODE prints the ID and the name of the Node's member.
member() {
	[[ $(ask etcdctl member list) =~ ([0-9a-f]+),\ started,\ ($1-[0-9a-f]{8}), ]] &&
		echo "${BASH_REMATCH[1]} ${BASH_REMATCH[2]}"
}

# ready NODE asks that Node's own server. Until it has written its kubeconfig,
# kubectl would fall back on the user's.
ready() {
	[[ -r $1/server/cred/admin.kubeconfig ]] &&
		QUORATE_DATA_DIR=$stage/$1 ask kubectl wait "node/$1" --for=condition=Ready --timeout=5s >/dev/null
}

# annotated NODE KEY VALUE: an empty VALUE means that the annotation is absent.
annotated() {
	local value
	value=$(ask kubectl get node "$1" -o "jsonpath={.metadata.annotations.${2//./\\.}}") && [[ $value == "$3" ]]
}

show_annotations() {
	# shellcheck disable=SC2016 # the template's variables, not the shell's
	show quorate kubectl get node "$1" \
		-o 'go-template={{range $k, $v := .metadata.annotations}}{{$k}}: {{println $v}}{{end}}'
}

# removal_logged leaves the matching lines of server-1's log in $removal_lines.
removal_logged() {
	local line
	removal_lines=()
	while read -r line; do
		[[ $line != *"$removal_message"* ]] || removal_lines+=("$line")
	done <server-1.log
	((${#removal_lines[@]} > 0))
}

PAYLOAD=cached scripts/build.sh
open_stage
token=demo-$RANDOM$RANDOM$RANDOM
first_flags=(--cluster-init --token "$token")

heading "1. Start three servers"
start_server 1 "${first_flags[@]}"
await "server-1 is Ready" ready server-1
for n in 2 3; do
	start_server "$n" --server "https://$subnet.1:9345" --token "$token"
done
for n in 2 3; do
	await "server-$n is Ready" ready "server-$n"
done
use_server 2
show quorate kubectl get nodes

heading "2. List etcd's members"
await "etcd has three voters" voters 3
show quorate etcdctl member list -w table
old=$(member server-1) || die "server-1 has no member"
read -r old_id old_name <<<"$old"
await "server-1's Node names its member" annotated server-1 "$prefix/node-name" "$old_name"

heading "3. Remove the first server's member by annotating its Node"
show quorate kubectl annotate node server-1 "$prefix/remove=true"
show quorate kubectl wait node/server-1 --for=condition=EtcdMemberRemoved --timeout=60s
show quorate etcdctl member list -w table
expect "$old_name has left the list" test "${output/$old_name/}" = "$output"
expect "etcd has two voters" voters 2
show_annotations server-1
for key in "$prefix/removed-node-name" etcd.k3s.io/removed-node-name; do
	expect "$key is $old_name" annotated server-1 "$key" "$old_name"
done
for key in node-name node-address; do
	expect "$key is gone" annotated server-1 "$prefix/$key" ''
done

heading "4. The removed server stays up, and serves the API through the others"
await "server-1 has logged its removal" removal_logged
printf '\n%s\n' "${removal_lines[@]}"
use_server 1
show quorate kubectl create configmap written-through-server-1
show quorate kubectl get nodes
expect "process ${pids[1]} is still running" running 1
removal_logged
expect "it logged its removal once" test "${#removal_lines[@]}" = 1

heading "5. Restart it with unchanged flags, and it rejoins"
use_server 2
prompt kill "${pids[1]}"
expect "server-1 has stopped" stop_server 1
start_server 1 "${first_flags[@]}"
await "etcd has three voters again" voters 3
show quorate etcdctl member list -w table
new=$(member server-1) || die "server-1 has no member"
read -r new_id new_name <<<"$new"
expect "its name is new: $new_name" test "$new_name" != "$old_name"
expect "its ID is new: $new_id" test "$new_id" != "$old_id"
await "its Node names the new member" annotated server-1 "$prefix/node-name" "$new_name"
await "remove reads false" annotated server-1 "$prefix/remove" false
for key in "$prefix/removed-node-name" etcd.k3s.io/removed-node-name; do
	await "$key is gone" annotated server-1 "$key" ''
done
await "server-1 is Ready" ready server-1
show_annotations server-1

heading "The demo passed"
