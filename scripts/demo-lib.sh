# shellcheck shell=bash
# The stage for demo.sh: servers on loopback, shown commands, waits and clean-up.
# Uses only bash and coreutils.

# patience is how many seconds any one wait may take.
patience=180
# The random part lets demos run side by side.
subnet=127.$((RANDOM % 200 + 20)).$((RANDOM % 250 + 1))
# pids holds the process ID of each running server, by its number.
pids=()

# open_stage moves into a temporary folder, cut off from any real cluster.
open_stage() {
	bin=$PWD/bin
	PATH=$bin:$PATH
	stage=$(mktemp -d "${TMPDIR:-/tmp}/quorate-demo.XXXXXX")
	trap close_stage EXIT
	trap 'exit 130' INT
	trap 'exit 143' TERM
	cd "$stage" || exit
	unset KUBECONFIG NOTIFY_SOCKET "${!QUORATE_@}" "${!K3S_@}" "${!ETCDCTL_@}"
	: >config.yaml
	export QUORATE_CONFIG_FILE=$stage/config.yaml KUBECACHEDIR=$stage/kubectl-cache
	export no_proxy=127.0.0.0/8 NO_PROXY=127.0.0.0/8
}

close_stage() {
	local status=$? n
	trap '' INT TERM
	if ((status != 0 && status < 128)); then
		tail -v -n 15 server-*.log >&2 || true
	fi
	# A failed demo is worth exploring too; an interrupted one is not.
	if [[ ${KEEP:-} == 1 ]] && ((status < 128)); then
		explain_stage
		return
	fi
	for n in "${!pids[@]}"; do
		stop_server "$n" || true
	done
	rm -rf "$stage"
}

explain_stage() {
	cat <<-TEXT

		The servers are still running, with their logs in $stage. To explore:
		  export PATH=${bin@Q}:\$PATH QUORATE_DATA_DIR=$stage/server-1 QUORATE_CONFIG_FILE=$stage/config.yaml
		  unset KUBECONFIG
		  quorate kubectl get nodes
		  quorate etcdctl member list -w table
		To stop them:
		  kill ${pids[*]}
		and once they are gone:
		  rm -rf $stage
	TEXT
}

# prompt prints a command as one would type it.
prompt() {
	local word line='$'
	for word in "$@"; do
		[[ $word =~ ^[[:alnum:]_./:=,-]+$ ]] || word=${word@Q}
		line+=" $word"
	done
	printf '\n%s\n' "$line"
}

# show prints a command, runs it, and prints its output, which it leaves in $output.
show() {
	local status=0
	prompt "$@"
	output=$(timeout --foreground "$patience" "$@" 2>&1) || status=$?
	echo "$output"
	((status == 0)) || die "that command failed with status $status"
}

# ask runs a quorate command without showing it.
ask() { timeout --foreground 15 quorate "$@" 2>/dev/null; }

# use_server N points kubectl and etcdctl at a server.
use_server() {
	export QUORATE_DATA_DIR=$stage/server-$1
	prompt export "QUORATE_DATA_DIR=$QUORATE_DATA_DIR"
}

# start_server N FLAG...
start_server() {
	local n=$1
	shift
	local command=(quorate server "$@" --disable-agent --node-name "server-$n" --node-ip "$subnet.$n" --data-dir "server-$n")
	echo "$(prompt "${command[@]}") &>>server-$n.log &"
	# Job control gives it a process group that a later Ctrl-C does not reach.
	set -m
	"${command[@]}" </dev/null &>>"server-$n.log" &
	set +m
	pids[n]=$!
	disown
}

running() { kill -0 "${pids[$1]}" 2>/dev/null; }

# stop_server N fails if the server had to be killed.
stop_server() {
	local n=$1 deadline=$((SECONDS + 60)) status=0
	kill "${pids[n]}" 2>/dev/null || true
	while running "$n"; do
		if ((SECONDS >= deadline)); then
			kill -KILL "${pids[n]}"
			status=1
			break
		fi
		sleep 0.1
	done
	unset 'pids[n]'
	return "$status"
}

# await WHAT COMMAND... repeats a check until it passes, while all servers live.
await() {
	local what=$1 deadline=$((SECONDS + patience)) n
	shift
	until "$@"; do
		for n in "${!pids[@]}"; do
			running "$n" || die "server-$n exited while waiting until $what"
		done
		((SECONDS < deadline)) || die "gave up after ${patience}s of waiting until $what"
		sleep 0.5
	done
	echo "ok: $what"
}

# expect WHAT COMMAND... is a check that must pass at once.
expect() {
	local what=$1
	shift
	"$@" || die "expected that $what"
	echo "ok: $what"
}
