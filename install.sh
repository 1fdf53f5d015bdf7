#!/bin/sh
# Installs quorate as a systemd or OpenRC service. docs/install.md is the manual.
#
#   [VARIABLE=VALUE...] ./install.sh [server|agent|witness] [FLAG...]
#
# The flags, and QUORATE_*, K3S_*, CONTAINERD_* and proxy variables, go to the service.
# The binary comes from the checkout or unpacked archive that holds this script, or from:
#
#   INSTALL_QUORATE_ARCHIVE        a release archive: a folder, a file or a URL
#   INSTALL_QUORATE_SHA256         its checksum, which a URL must have
#   INSTALL_QUORATE_GIT_URL        a repository to clone and build
#   INSTALL_QUORATE_GIT_REF        its branch or tag
#   INSTALL_QUORATE_SKIP_DOWNLOAD  true: the binary is in place already
#
#   INSTALL_QUORATE_EXEC           the command and flags, put before the arguments
#   INSTALL_QUORATE_NAME           call the service quorate-NAME
#   INSTALL_QUORATE_TYPE           systemd's Type= (notify)
#   INSTALL_QUORATE_BIN_DIR        for the binary, links and scripts (/usr/local/bin)
#   INSTALL_QUORATE_SYSTEMD_DIR    for the unit and its environment (/etc/systemd/system)
#   INSTALL_QUORATE_SYMLINK        skip or force the kubectl, etcdctl, ctr and crictl links
#   INSTALL_QUORATE_SKIP_ENABLE    true: neither enable nor start the service
#   INSTALL_QUORATE_SKIP_START     true: do not start it
#   INSTALL_QUORATE_FORCE_RESTART  true: restart it even if nothing changed
#   INSTALL_QUORATE_START_TIMEOUT  seconds to wait until it is ready (300); 0 does not wait
#
# This file stands alone, so it holds the text of the two scripts that it installs.
set -eu

say() { printf '%s\n' "$*"; }

die() {
	printf 'install.sh: %s\n' "$*" >&2
	exit 1
}

have() { command -v "$1" >/dev/null 2>&1; }

# switch NAME tells whether INSTALL_QUORATE_NAME is on.
switch() {
	eval "value=\${INSTALL_QUORATE_$1:-}"
	case $value in
	true | yes | 1) return 0 ;;
	'' | false | no | 0) return 1 ;;
	esac
	die "INSTALL_QUORATE_$1 must be true or false"
}

# one_line WHAT TEXT never repeats the text, which may be a secret.
one_line() {
	case $2 in *[[:cntrl:]]*) die "$1 holds a newline or another control character" ;; esac
}

# plain_path WHAT PATH keeps out what would need quoting in every file that names the path.
plain_path() {
	case $2 in [!/]* | *[!A-Za-z0-9/._+-]*) die "$1 must be an absolute path of letters, digits and / . _ + -" ;; esac
}

# sh_quote suits sh and, for environment files, systemd as well.
sh_quote() { printf '"%s"' "$(printf '%s\n' "$1" | sed 's/["\\$`]/\\&/g')"; }

unit_quote() { printf '"%s"' "$(printf '%s\n' "$1" | sed 's/["\\]/\\&/g; s/[$%]/&&/g')"; }

# --- What to install

read_options() {
	for variable in VERSION CHANNEL CHANNEL_URL COMMIT; do
		eval "value=\${INSTALL_QUORATE_$variable:-}"
		[ -z "$value" ] || die "quorate has no download site for INSTALL_QUORATE_$variable to choose from;" \
			"set INSTALL_QUORATE_ARCHIVE, or INSTALL_QUORATE_GIT_URL and INSTALL_QUORATE_GIT_REF"
	done
	for variable in SKIP_DOWNLOAD SKIP_ENABLE SKIP_START FORCE_RESTART; do
		switch "$variable" || true
	done
	bin_dir=${INSTALL_QUORATE_BIN_DIR:-/usr/local/bin}
	if [ -z "${INSTALL_QUORATE_BIN_DIR:-}" ] && [ -d "$bin_dir" ] && [ ! -w "$bin_dir" ]; then
		bin_dir=/opt/bin
	fi
	systemd_dir=${INSTALL_QUORATE_SYSTEMD_DIR:-/etc/systemd/system}
	plain_path INSTALL_QUORATE_BIN_DIR "$bin_dir"
	plain_path INSTALL_QUORATE_SYSTEMD_DIR "$systemd_dir"
	binary=$bin_dir/quorate

	unit_type=${INSTALL_QUORATE_TYPE:-notify}
	patience=${INSTALL_QUORATE_START_TIMEOUT:-300}
	case $unit_type in notify | exec | simple) ;; *) die "INSTALL_QUORATE_TYPE must be notify, exec or simple" ;; esac
	case $patience in *[!0-9]* | 0?*) die "INSTALL_QUORATE_START_TIMEOUT must be a number of seconds" ;; esac
	case ${INSTALL_QUORATE_SYMLINK:-} in '' | skip | force) ;; *) die "INSTALL_QUORATE_SYMLINK must be skip or force" ;; esac
	case ${INSTALL_QUORATE_NAME:-} in *[!A-Za-z0-9_-]*) die "INSTALL_QUORATE_NAME may hold only letters, digits, _ and -" ;; esac
}

# split_words writes INSTALL_QUORATE_EXEC's words and the arguments to $work/words, one to a line.
split_words() {
	: >"$work/words"
	case ${INSTALL_QUORATE_EXEC:-} in *[![:space:]]*)
		# xargs honours quotes and, unlike eval, expands nothing.
		printf '%s\n' "$INSTALL_QUORATE_EXEC" | xargs printf '%s\n' >"$work/words" ||
			die "INSTALL_QUORATE_EXEC has an unmatched quote"
		;;
	esac
	for word in "$@"; do
		one_line "an argument" "$word"
		printf '%s\n' "$word" >>"$work/words"
	done
}

# note_flag NAME VALUE remembers what this script and the uninstaller need to know.
note_flag() {
	case $1 in
	token | t)
		export QUORATE_TOKEN="$2"
		unset QUORATE_TOKEN_FILE
		;;
	agent-token)
		export QUORATE_AGENT_TOKEN="$2"
		unset QUORATE_AGENT_TOKEN_FILE
		;;
	token-file) token_file=$2 ;;
	data-dir | d) data_dir=$2 ;;
	config | c) config_file=$2 ;;
	log | l) own_log=$2 ;;
	esac
}

# read_words finds the command, and writes the service's arguments to $work/args.
# Tokens move to the environment, as anybody can read a unit or a command line.
read_words() {
	role='' token_file='' data_dir='' config_file='' own_log=${QUORATE_LOG:-${K3S_LOG:-}}
	case $(sed -n 1p "$work/words") in
	server | agent | witness) ;;
	'' | -*) role=server && [ -z "${QUORATE_URL:-}${K3S_URL:-}" ] || role=implied ;;
	*) die "the first argument must be server, agent, witness or a flag" ;;
	esac
	{
		[ -n "$role" ] || read -r role
		while IFS= read -r word; do
			flag=${word%%=*} && flag=${flag#-} && flag=${flag#-}
			case $word in -*) ;; *) flag='' ;; esac
			case $flag in
			token | t | agent-token | token-file | data-dir | d | config | c | log | l | *-arg) ;;
			*)
				printf '%s\n' "$word"
				continue
				;;
			esac
			case $word in
			*=*) value=${word#*=} && set -- "$word" ;;
			*)
				IFS= read -r value || die "$word needs a value"
				set -- "$word" "$value"
				;;
			esac
			note_flag "$flag" "$value"
			case $flag in token | t | agent-token) ;; *) printf '%s\n' "$@" ;; esac
		done
	} <"$work/words" >"$work/args"

	if [ "$role" = implied ]; then
		role=agent
		[ -n "${QUORATE_TOKEN:-}${K3S_TOKEN:-}${QUORATE_TOKEN_FILE:-}${K3S_TOKEN_FILE:-}$token_file" ] ||
			die "a URL without a command installs an agent, which needs QUORATE_TOKEN or QUORATE_TOKEN_FILE"
	fi
	name=quorate
	[ "$role" = server ] || name=quorate-$role
	[ -z "${INSTALL_QUORATE_NAME:-}" ] || name=quorate-$INSTALL_QUORATE_NAME
}

find_init() {
	if [ -d /run/systemd/system ]; then
		init=systemd
	elif have openrc-run && { [ -d /run/openrc ] || ! have systemctl; }; then
		init=openrc
	elif have systemctl && { switch SKIP_START || switch SKIP_ENABLE; }; then
		init=systemd # an image that is being built
	else
		die "neither systemd nor OpenRC is running on this host"
	fi
	case $init in
	systemd) service_file=$systemd_dir/$name.service env_file=$systemd_dir/$name.service.env ;;
	openrc) service_file=/etc/init.d/$name env_file=/etc/quorate/$name.env log_file=/var/log/$name.log ;;
	esac
}

# --- Sources. Each sets $fresh to the binary to install.

can_build() { have make && { have go || [ -x /usr/local/go/bin/go ]; }; }

from_checkout() {
	fresh=$1/bin/quorate
	if ! can_build; then
		[ -f "$fresh" ] || die "building $1 needs Go and make; install them, or set INSTALL_QUORATE_ARCHIVE"
		say "Go or make is missing, so $fresh is installed as it is"
		return
	fi
	say "Building in $1"
	set -- make -C "$1" --no-print-directory build
	# The owner has the warm build cache, and wants no files of root's in the checkout.
	if [ -n "${SUDO_USER:-}" ] && [ -n "$(find "$3" -prune -user "$SUDO_USER")" ]; then
		set -- sudo -H -u "$SUDO_USER" env "PATH=$PATH" "$@"
	fi
	"$@" </dev/null || die "the build failed"
}

from_git() {
	have git || die "INSTALL_QUORATE_GIT_URL needs git"
	can_build || die "INSTALL_QUORATE_GIT_URL needs Go and make"
	git clone --quiet --depth 1 ${INSTALL_QUORATE_GIT_REF:+--branch "$INSTALL_QUORATE_GIT_REF"} \
		-- "$INSTALL_QUORATE_GIT_URL" "$work/checkout" </dev/null || die "cannot clone INSTALL_QUORATE_GIT_URL"
	from_checkout "$work/checkout"
}

from_folder() {
	fresh=$1/quorate
	if [ ! -f "$fresh" ] || [ ! -f "$1/manifest.json" ]; then
		die "this is no release archive: quorate or manifest.json is missing"
	fi
}

download() {
	if have curl; then
		curl --fail --silent --show-error --location --connect-timeout 30 --speed-time 60 --output "$2" "$1"
	elif have wget; then
		wget -q -T 60 -O "$2" "$1"
	else
		die "downloading needs curl or wget"
	fi
}

from_archive() {
	archive=$1
	want=$(printf '%s' "${INSTALL_QUORATE_SHA256:-}" | tr A-F a-f)
	case $1 in http://* | https://*)
		[ -n "$want" ] || die "a URL needs INSTALL_QUORATE_SHA256; it is in the release's sha256sum-<arch>.txt"
		archive=$work/archive.tar.gz
		say "Downloading the archive"
		download "$1" "$archive" || die "cannot download INSTALL_QUORATE_ARCHIVE"
		;;
	esac
	if [ -d "$archive" ]; then
		[ -z "$want" ] || die "INSTALL_QUORATE_SHA256 cannot check a folder; give the packed archive"
		from_folder "$archive"
		return
	fi
	[ -f "$archive" ] || die "$archive does not exist"
	if [ -n "$want" ]; then
		got=$(sha256sum <"$archive")
		[ "${got%% *}" = "$want" ] || die "the archive's SHA-256 is ${got%% *}, not $want; nothing was installed"
	fi
	mkdir "$work/archive"
	tar -xzof - -C "$work/archive" --strip-components 1 <"$archive" || die "cannot unpack the archive"
	from_folder "$work/archive"
}

find_binary() {
	here=''
	# Read from a pipe, this script has no folder.
	[ ! -f "$0" ] || here=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
	if switch SKIP_DOWNLOAD; then
		fresh=$binary
		[ -x "$binary" ] || die "INSTALL_QUORATE_SKIP_DOWNLOAD needs an executable at $binary"
	elif [ -n "${INSTALL_QUORATE_ARCHIVE:-}" ]; then
		[ -z "${INSTALL_QUORATE_GIT_URL:-}" ] || die "set INSTALL_QUORATE_ARCHIVE or INSTALL_QUORATE_GIT_URL, not both"
		from_archive "$INSTALL_QUORATE_ARCHIVE"
	elif [ -n "${INSTALL_QUORATE_GIT_URL:-}" ]; then
		from_git
	elif [ -n "$here" ] && [ -f "$here/manifest.json" ]; then
		from_folder "$here"
	elif [ -n "$here" ] && [ -f "$here/scripts/build.sh" ]; then
		from_checkout "$here"
	else
		die "run this from a checkout or an unpacked archive, or set INSTALL_QUORATE_ARCHIVE or INSTALL_QUORATE_GIT_URL"
	fi
}

# --- Files

# put SOURCE TARGET MODE [CHECK] replaces a file in one step, and sets $changed if it differed.
put() {
	if cmp -s "$1" "$2"; then
		[ -n "$(find "$2" -prune -perm "$3")" ] || chmod "$3" "$2"
		return
	fi
	mkdir -p "${2%/*}"
	staged=$(mktemp "${2%/*}/.quorate.XXXXXX")
	cat "$1" >"$staged"
	chmod "$3" "$staged"
	"${4:-true}" "$staged"
	sync "$staged"
	mv -f "$staged" "$2"
	changed=true
	say "Wrote $2"
}

# write GENERATOR TARGET MODE
write() {
	"$1" >"$work/text"
	put "$work/text" "$2" "$3"
}

# runs_here goes by the name quorate, since the binary picks its program by name.
runs_here() {
	ln -s "$1" "$work/quorate"
	"$work/quorate" version >/dev/null || die "the new binary does not run here; is it for $(uname -m)?"
}

make_links() {
	[ "${INSTALL_QUORATE_SYMLINK:-}" != skip ] || return 0
	for program in kubectl etcdctl ctr crictl; do
		link=$bin_dir/$program
		[ "$(readlink "$link")" != quorate ] || continue
		if [ "${INSTALL_QUORATE_SYMLINK:-}" != force ] && { have "$program" || [ -e "$link" ]; }; then
			say "Kept this host's $program; ours is \`quorate $program\`"
		else
			ln -sfn quorate "$link"
			say "Linked $link"
		fi
	done
}

env_text() {
	awk 'BEGIN { for (name in ENVIRON) print name }' |
		grep -E '^((QUORATE|K3S|CONTAINERD)_[A-Za-z0-9_]+|(HTTPS?|NO|ALL)_PROXY|(https?|no|all)_proxy)$' |
		LC_ALL=C sort >"$work/names"
	while read -r variable; do
		eval "value=\${$variable:-}"
		one_line "$variable" "$value"
		printf '%s=%s\n' "$variable" "$(sh_quote "$value")"
	done <"$work/names"
}

# The units in packaging/ are the deb's; keep them in step with this one.
systemd_text() {
	cat <<-UNIT
		[Unit]
		Description=quorate Kubernetes $role
		Wants=network-online.target
		After=network-online.target
		StartLimitIntervalSec=0

		[Install]
		WantedBy=multi-user.target

		[Service]
		Type=$unit_type
		EnvironmentFile=-/etc/default/%N
		EnvironmentFile=-/etc/sysconfig/%N
		EnvironmentFile=$env_file
		# Pods outlive a restart, in cgroups that the container runtime manages.
		KillMode=process
		Delegate=yes
		LimitNOFILE=1048576
		LimitNPROC=infinity
		TasksMax=infinity
		# Waiting for a quorum takes as long as the other servers do.
		TimeoutStartSec=0
		Restart=always
		RestartSec=5s
	UNIT
	[ "$role" = witness ] || say 'ExecStartPre=-/sbin/modprobe -a br_netfilter overlay'
	printf 'ExecStart=%s %s' "$binary" "$role"
	while IFS= read -r word; do
		printf ' \\\n\t%s' "$(unit_quote "$word")"
	done <"$work/args"
	echo
}

openrc_text() {
	cat <<-SERVICE
		#!/sbin/openrc-run
		description="quorate Kubernetes $role"
		supervisor=supervise-daemon
		respawn_delay=5
		respawn_max=0
		retry=TERM/90/KILL/5
		output_log=$log_file
		error_log=$log_file
		command=$binary

		depend() {
		  want cgroups
		  after net firewall
		}

		start_pre() {
		  modprobe -a br_netfilter overlay 2>/dev/null
		  ulimit -n 1048576 2>/dev/null
		  checkpath --quiet --file --mode 0600 $log_file
		  set -a
		  . $env_file
		  set +a
		}

		# OpenRC splits command_args and then evaluates it, so it holds only references.
	SERVICE
	count=0 references=''
	while IFS= read -r word; do
		count=$((count + 1))
		references="$references \"\$argument_$count\""
		printf 'argument_%s=%s\n' "$count" "$(sh_quote "$word")"
	done <"$work/args"
	say "command_args='$role$references'"
}

logrotate_text() { printf '%s {\n\tmissingok\n\tnotifempty\n\tcopytruncate\n}\n' "$log_file"; }

killall_text() {
	cat <<'KILLALL'
#!/bin/sh
# Stops every quorate service and every Pod, and undoes their mounts, links and
# nftables rules. It keeps the data, and a server stays a member of etcd.
set -u
status=0

fail() {
	printf 'quorate-killall.sh: %s\n' "$*" >&2
	status=1
}

stop_services() {
	if [ -d /run/systemd/system ]; then
		for unit in $(systemctl list-units --all --plain --no-legend quorate.service 'quorate-*.service' | awk '$2 != "not-found" { print $1 }'); do
			systemctl stop "$unit" || fail "cannot stop $unit"
		done
	elif [ -d /run/openrc ]; then
		for script in /etc/init.d/quorate /etc/init.d/quorate-*; do
			[ ! -x "$script" ] || "$script" --quiet stop || fail "cannot stop $script"
		done
	fi
}

# Other distributions keep shims at such paths too; ours name our containerd's socket.
shims() {
	for process in /proc/[0-9]*; do
		case $(readlink "$process/exe" 2>/dev/null) in */data/*/bin/containerd-shim-runc-v2*)
			if tr '\0' '\n' <"$process/cmdline" | grep -q '^/run/quorate/containerd/'; then
				echo "${process#/proc/}"
			fi
			;;
		esac
	done
}

# family PID... prints those processes and their descendants.
family() {
	cat /proc/[0-9]*/stat 2>/dev/null | awk -v roots="$*" '
		{ pid = $1; sub(/^.*\) /, ""); children[$2] = children[$2] " " pid }
		END {
			last = split(roots, queue, " ")
			for (i = 1; i <= last; i++) {
				print queue[i]
				n = split(children[queue[i]], found, " ")
				for (j = 1; j <= n; j++) queue[++last] = found[j]
			}
		}'
}

kill_pods() {
	# A running process could start a child after the listing, so all are suspended until no new one turns up.
	deadline=$(($(date +%s) + 30))
	suspended=none
	while pids=$(family "$(shims | tr '\n' ' ')" | sort -nu) && [ "$pids" != "$suspended" ]; do
		for pid in $pids; do
			kill -STOP "$pid" 2>/dev/null
		done
		suspended=$pids
		if [ "$(date +%s)" -ge "$deadline" ]; then
			fail "the Pods go on starting processes"
			break
		fi
	done
	for pid in $pids; do
		kill -KILL "$pid" 2>/dev/null
	done
	# Their mounts are busy until they have gone.
	deadline=$(($(date +%s) + 30))
	for pid in $pids; do
		while [ -e "/proc/$pid/exe" ]; do
			if [ "$(date +%s)" -ge "$deadline" ]; then
				fail "process $pid does not end"
				break
			fi
			sleep 1
		done
	done
}

# pod_mounts lists the innermost first, in the kernel's escapes made fit for %b.
pod_mounts() {
	awk '$2 ~ "^(/run/quorate/|/var/lib/kubelet/|/run/netns/cni-)" { print $2 }' /proc/self/mounts |
		sed 's/\\/\\0/g' | LC_ALL=C sort -r
}

unmount_pods() {
	pod_mounts | while IFS= read -r point; do
		umount "$(printf '%b' "$point")"
	done
	if [ -n "$(pod_mounts)" ]; then
		fail "still mounted: $(pod_mounts)"
	else
		rm -rf /run/quorate/containerd /run/netns/cni-*
	fi
}

clear_network() {
	# The bandwidth plugin makes a link for each Pod that limits what it sends.
	for link in $([ ! -e /sys/class/net/cni0 ] || find /sys/class/net -name 'bwp*' | sed 's|.*/||') cni0 flannel.1 flannel-v6.1; do
		[ ! -e "/sys/class/net/$link" ] || ip link delete "$link" || fail "cannot delete the link $link"
	done
	for program in iptables ip6tables; do
		"$program" --wait -S FORWARD 2>/dev/null | sed -n '/--comment quorate-pods /s/^-A/-D/p' | xargs -r -L 1 "$program" --wait ||
			fail "cannot delete the rules of $program"
	done
	command -v nft >/dev/null || return 0
	nft list tables | grep -E '^table (ip6? (quorate|kube-proxy|cni_hostport|flannel-ipv[46])|inet quorate-policy)$' | sed 's/^/delete /' |
		nft -f /dev/stdin || fail "cannot delete the nftables tables"
}

if [ $# != 0 ] || [ "$(id -u)" != 0 ]; then
	fail "run this as root, with no arguments"
	exit 2
fi
stop_services
# A service that still runs would start its Pods again.
[ "$status" = 0 ] || exit 1
kill_pods
unmount_pods
clear_network
exit "$status"
KILLALL
}

uninstall_text() {
	cat <<-HEAD
		#!/bin/sh
		# Usage: $name-uninstall.sh [--yes] [--force] [--keep-backups DIR] [--data-dir DIR] [--timeout DURATION]
		# Takes a server's member out of etcd, then deletes the service, its data and its local backups.
		name=$name role=$role init=$init bin_dir=$bin_dir
		service_file=$service_file env_file=$env_file
		data_dir=$(sh_quote "$data_dir") config_file=$(sh_quote "$config_file")
	HEAD
	cat <<'UNINSTALL'
set -eu

die() {
	printf '%s\n' "$name-uninstall.sh: $*" >&2
	exit 1
}

# refuse REASON stops, unless forced.
refuse() {
	$force || die "$1. Nothing was uninstalled; --force goes ahead regardless."
	printf '%s\n' "$1. Going ahead, as forced." >&2
}

# configured_data_dir reads the plain forms of YAML. leave_etcd notices if it missed one.
configured_data_dir() {
	for file in "$1" "$1".d/*; do
		case $file in "$1" | *.yaml | *.yml) [ ! -f "$file" ] || { cat "$file" && echo; } ;; esac
	done | tr -d '\r' | sed -n 's/^data-dir:[[:space:]]*//p' |
		sed -e 's/^"\([^"]*\)".*/\1/;t' -e "s/^'\([^']*\)'.*/\1/;t" -e 's/\(^\|[[:space:]]\)#.*//; s/[[:space:]]*$//' | sed '/^$/d' | tail -n 1
}

# find_data_dir ranks the sources as the service does: flag, files, variables.
find_data_dir() {
	unset QUORATE_DATA_DIR K3S_DATA_DIR QUORATE_CONFIG_FILE K3S_CONFIG_FILE
	eval "$(grep -shE '^(QUORATE|K3S)_(DATA_DIR|CONFIG_FILE)=' "/etc/default/$name" "/etc/sysconfig/$name" "$env_file" | sed 's/^/export /')"
	[ -z "$config_file" ] || export QUORATE_CONFIG_FILE="$config_file"
	[ -n "$data_dir" ] || data_dir=$(configured_data_dir "${QUORATE_CONFIG_FILE:-${K3S_CONFIG_FILE:-/etc/quorate/config.yaml}}")
	data_dir=${data_dir:-${QUORATE_DATA_DIR:-${K3S_DATA_DIR:-/var/lib/quorate}}}
	case $data_dir in \~ | \~/*) data_dir=~root${data_dir#?} ;; esac
	[ ! -d "$data_dir" ] || data_dir=$(CDPATH='' cd -- "$data_dir" && pwd -P)
}

leave_etcd() {
	state=$data_dir/server/state.json
	if [ ! -f "$state" ]; then
		if [ -d "$data_dir/server/db/etcd/member" ]; then
			refuse "$state is missing, so this server's member is unknown"
		elif "$bin_dir/quorate" member list >/dev/null 2>&1; then
			refuse "This server's data is not in $data_dir; give --data-dir"
		fi
		return
	fi
	node=$(sed -n 's/^ *"node": *"\([^"]*\)".*/\1/p' "$state" | head -n 1)
	echo "Taking the member of $node out of etcd"
	if "$bin_dir/quorate" member remove --data-dir "$data_dir" --timeout "$timeout" "$node"; then
		echo "Its Node stays until you run, on another server: kubectl delete node $node"
	else
		refuse "The member of $node cannot be taken out of etcd safely"
	fi
}

remove_service() {
	if [ "$init" = openrc ]; then
		"$service_file" --quiet stop
		rm -f /etc/runlevels/*/"$name" "/etc/logrotate.d/$name"
	# A unit in a folder that systemd does not search is unknown to it until enabled.
	elif systemctl list-unit-files --no-legend "$name.service" | grep -q .; then
		if [ -d /run/systemd/system ]; then
			systemctl stop "$name.service"
			systemctl reset-failed "$name.service" 2>/dev/null || true
		fi
		systemctl disable --quiet "$name.service"
	fi
	rm -f "$service_file" "/run/$name.stale"
	[ ! -d /run/systemd/system ] || systemctl daemon-reload
}

shares_host() {
	for script in "$bin_dir"/quorate*-uninstall.sh; do
		[ "$script" = "$bin_dir/$name-uninstall.sh" ] || [ ! -e "$script" ] || return 0
	done
	return 1
}

mount_points() {
	awk '{ print $2 }' /proc/self/mounts | sed 's/\\/\\0/g' | while IFS= read -r point; do printf '%b\n' "$point"; done
}

# separate FOLDER tells whether it is a link or a mount point.
separate() { [ -L "$1" ] || mount_points | grep -qxF -- "$(readlink -f -- "$1")"; }

# each_part ACTION calls ACTION with every file and folder that is to be deleted whole.
each_part() {
	action=$1
	if [ "$data_dir" = /var/lib/quorate ]; then
		visit false "$data_dir"/* "$data_dir"/.[!.]*
	# A data dir of the user's choosing may hold other things too.
	elif $ours; then
		visit false "$server" "$data_dir/agent" "$data_dir/witness" "$data_dir/data" "$data_dir/quorate.json"
	fi
	visit false /var/lib/kubelet /run/quorate /etc/quorate
}

# visit SHARED PATH... goes into server, db and etcd. Beyond a link or a mount point the disk may be
# shared, so only quorate's own names go there, and backups stay: they may be other servers' too.
visit() (
	inherited=$1
	shift
	for path in "$@"; do
		[ -e "$path" ] || [ -L "$path" ] || continue
		case $path in
		"$server" | "$server/db" | "$server/db/etcd" | "$server/db/snapshots") ;;
		*)
			"$action" "$path"
			continue
			;;
		esac
		shared=$inherited
		! separate "$path" || shared=true
		case $shared,${path##*/} in
		true,snapshots) ;;
		false,snapshots) "$action" "$path" ;;
		false,*) visit false "$path"/* "$path"/.[!.]* ;;
		true,server)
			visit true "$path/db" "$path/tls" "$path/cred" "$path/manifests" "$path/static" "$path/releases" "$path/run" \
				"$path/token" "$path/agent-token" "$path/metrics-token" "$path/stay-out" "$path/restoring" \
				"$path/state.json" "$path/peers.json" "$path/epochs.json" "$path/fence.json" "$path/versions.json" \
				"$path/endpoints.json" "$path/backups-shortened.json" "$path"/former-[0-9]*
			;;
		true,db) visit true "$path/etcd" "$path/snapshots" "$path/export" "$path"/etcd-backup-* "$path"/etcd-next-* ;;
		true,etcd)
			visit true "$path/member" "$path/name" "$path/tombstone" "$path/unserved" "$path/superseded" \
				"$path/corrupt" "$path/agreed" "$path/own" "$path/pairing.json" \
				"$path"/etcd-backup-* "$path"/etcd-next-* "$path/etcd-tmp"
			;;
		esac
	done
)

print_real_path() { [ -L "$1" ] || readlink -f -- "$1"; }

# doomed PATH tells whether it is to be deleted.
doomed() {
	each_part print_real_path | WANTED=$(readlink -f -- "$1") awk '
		index(ENVIRON["WANTED"] "/", $0 "/") == 1 { found = 1 }
		END { exit !found }'
}

# check_unmounted PATH stops if anything is mounted at or in it: that may be a volume.
check_unmounted() {
	if [ -L "$1" ] || [ ! -d "$1" ]; then return 0; fi
	mounted=$(mount_points | FOLDER=$(readlink -f -- "$1") awk 'index($0 "/", ENVIRON["FOLDER"] "/") == 1')
	[ -z "$mounted" ] || die "no data was deleted, as this is still mounted; unmount it and run this again: $mounted"
}

delete() { rm -rf -- "$1"; }

# remove_empty_folders leaves mount points and what links lead to, and says what is still there.
remove_empty_folders() {
	for folder in "$server/db/snapshots" "$server/db/etcd" "$server/db" "$server"; do
		if [ -d "$folder" ] && separate "$folder"; then
			left=$(find "$folder/" -name lost+found -prune -o ! -type d -print | head -n 1)
			printf '%s\n' "Kept the folder $(readlink -f -- "$folder")${left:+ and what else is in it}"
			[ ! -L "$folder" ] || rm -f -- "$folder"
		elif [ -d "$folder" ]; then
			rmdir -- "$folder" 2>/dev/null || true
		else
			rm -f -- "$folder"
		fi
	done
}

# backup_setting KEY prints a path that the server recorded, without JSON's escapes.
backup_setting() {
	sed -n 's/^  "'"$1"'": "\(.*\)",\{0,1\}$/\1/p' "$server/cred/backup.json" 2>/dev/null |
		sed 's/\\u0026/\&/g; s/\\u003c/</g; s/\\u003e/>/g; s/\\\(["\\]\)/\1/g'
}

# each_backup ACTION calls ACTION KIND PATH for all that a cluster can be brought back from, and for the volumes, which no backup holds.
each_backup() {
	configured=$(backup_setting dir)
	[ -z "$(ls -A "$server/db/snapshots" 2>/dev/null)" ] || "$1" backups "$server/db/snapshots"
	if [ -d "$configured" ] && [ "$(readlink -f -- "$configured")" != "$(readlink -f -- "$server/db/snapshots")" ]; then
		"$1" backups "$configured"
	fi
	for aside in "$server"/db/etcd-backup-* "$server"/db/etcd/etcd-backup-* "$server"/former-[0-9]*; do
		[ ! -d "$aside" ] || "$1" "moved-aside data" "$aside"
	done
	[ -z "$(ls -A "$data_dir/storage" 2>/dev/null)" ] || "$1" "local volumes" "$data_dir/storage"
	[ ! -f "$server/token" ] || "$1" "token that opens all backups, also those kept elsewhere" "$server/token"
	identity=$(backup_setting identityFile)
	[ ! -f "$identity" ] || "$1" "key that decrypts backups" "$identity"
}

announce() {
	size=''
	[ ! -d "$2" ] || size=" ($(du -sh -- "$2/" | cut -f 1))"
	if doomed "$2"; then
		printf '%s\n' "Uninstalling deletes the $1: $2$size"
		at_stake=true
	else
		printf '%s\n' "Uninstalling keeps the $1: $(readlink -f -- "$2")$size"
	fi
}

# warn_of_backups comes before any change. Without a terminal to ask at, the answer is no.
warn_of_backups() {
	at_stake=false
	each_backup announce
	$at_stake || return 0
	if [ -n "$keep" ]; then
		mkdir -p -- "$keep" || die "cannot make $keep; give --keep-backups another folder"
		case $(readlink -f -- "$keep")/ in "$data_dir"/*) inside=true ;; *) inside=false ;; esac
		if $inside || doomed "$keep"; then
			die "$keep is in a folder that is being deleted; give --keep-backups another"
		fi
		printf '%s\n' "What it deletes of these is first copied to $keep"
		return
	fi
	echo "To keep a copy, give --keep-backups DIR"
	! $yes || return 0
	if [ ! -t 0 ] || [ ! -t 1 ]; then
		die "nothing was changed, as there is no terminal to ask at; give --yes to delete them, or --keep-backups DIR"
	fi
	printf 'Delete them? [y/N] '
	read -r answer || answer=''
	case $answer in [yY] | [yY][eE][sS]) ;; *) die "nothing was changed" ;; esac
}

copy_if_doomed() {
	doomed "$2" || return 0
	target=$copies/${2##*/}
	while [ -e "$target" ]; do target=$target.other; done
	cp -RHp -- "$2" "$target" || die "no data was deleted, as $2 cannot be copied; make room in $keep and run this again"
}

# copy_backups makes a new folder, so that it never overwrites another cluster's token.
copy_backups() {
	copies=$(mktemp -d "$keep/$name-backups.XXXXXX")
	each_backup copy_if_doomed
	sync
	printf '%s\n' "Copied them to $copies; keep that folder secret"
}

yes=false force=false timeout=2m keep='' at_stake=false
while [ $# != 0 ]; do
	case $1 in
	--yes) yes=true ;;
	--force) force=true yes=true ;;
	--data-dir) data_dir=$(CDPATH='' cd -- "${2:?needs a folder}" && pwd) && shift || exit ;;
	--keep-backups)
		keep=${2:?needs a folder} && shift
		case $keep in /*) ;; *) keep=$PWD/$keep ;; esac
		;;
	--timeout) timeout=${2:?needs a duration such as 30s} && shift ;;
	*) die "usage: $name-uninstall.sh [--yes] [--force] [--keep-backups DIR] [--data-dir DIR] [--timeout DURATION]" ;;
	esac
	shift
done
[ "$(id -u)" = 0 ] || die "run this as root"
# The service's relative paths start here.
cd /
find_data_dir
server=$data_dir/server ours=false
if [ "$data_dir" = /var/lib/quorate ] || [ -f "$data_dir/quorate.json" ]; then
	ours=true
fi
shares_host || warn_of_backups
# Without the service's file, an earlier run got past this point.
if [ -f "$service_file" ]; then
	[ "$role" != server ] || leave_etcd
	remove_service
fi

if shares_host; then
	echo "Another quorate service is installed, so the binary, the Pods and $data_dir stay"
else
	"$bin_dir/quorate-killall.sh" || die "no data was deleted; fix that and run this again"
	each_part check_unmounted
	[ -z "$keep" ] || ! $at_stake || copy_backups
	each_part delete
	! $ours || remove_empty_folders
	[ ! -d "$data_dir" ] || rmdir "$data_dir" 2>/dev/null || echo "Kept what else is in $data_dir"
	for program in kubectl etcdctl ctr crictl; do
		[ "$(readlink "$bin_dir/$program")" != quorate ] || rm -f "$bin_dir/$program"
	done
	rm -f "$bin_dir/quorate" "$bin_dir/quorate-killall.sh"
fi
rm -f "$env_file" "$bin_dir/$name-uninstall.sh"
echo "Uninstalled $name"
UNINSTALL
}

# --- The service. Each init system has: enable, pid, restart, state and explain.

systemd_show() { systemctl show --value --property "$1" "$name.service"; }

# By path, which also links a unit from a folder that systemd does not search.
systemd_enable() { systemctl enable --quiet "$service_file"; }

systemd_pid() { [ ! -d /run/systemd/system ] || systemd_show MainPID | sed '/^0$/d'; }

# Stopping first keeps the old process's state from being taken for the new one's.
systemd_restart() {
	systemctl stop "$name.service"
	systemctl reset-failed "$name.service" 2>/dev/null || true
	systemctl start --no-block "$name.service"
}

systemd_state() {
	case $(systemd_show SubState) in
	running) echo ready ;;
	failed | auto-restart*) echo exited ;;
	esac
}

systemd_explain() {
	systemctl status --no-pager --full --lines 0 "$name.service" || true
	journalctl --sync || true
	journalctl --no-pager --lines 20 --unit "$name.service"
}

openrc_enable() { [ -e "/etc/runlevels/default/$name" ] || rc-update add "$name" default; }

openrc_pid() {
	child=$(cat "/run/openrc/options/$name/child_pid" 2>/dev/null) || return 0
	[ -z "$child" ] || [ ! -e "/proc/$child/exe" ] || echo "$child"
}

# OpenRC has no readiness protocol, so the log stands in.
openrc_restart() {
	"$service_file" --quiet stop
	ready_log=${own_log:-$log_file} log_start=0
	[ ! -f "$ready_log" ] || log_start=$(wc -c <"$ready_log")
	# An empty environment, so that this start is like the one at boot.
	env -i "PATH=$PATH" "$service_file" start </dev/null
}

openrc_state() {
	if [ -z "${ready_log:-}" ] || tail -c "+$((log_start + 1))" "$ready_log" 2>/dev/null | grep -q 'quorate is ready'; then
		echo ready
	elif grep -qs '^[1-9]' "/run/openrc/options/$name/start_count"; then
		echo exited
	fi
}

openrc_explain() { tail -n 20 "$log_file" ${own_log:+"$own_log"}; }

await_ready() {
	deadline=$(($(date +%s) + patience))
	while :; do
		case $("${init}_state") in
		ready) break ;;
		exited) problem="exited, and is being started again and again" ;;
		*) problem='' && [ "$(date +%s)" -lt "$deadline" ] || problem="is not ready after $patience s, and keeps trying" ;;
		esac
		if [ -n "$problem" ]; then
			"${init}_explain" >&2 || true
			die "$name $problem"
		fi
		sleep 1
	done
	say "$name is ready"
}

# A server that was upgraded through the API runs a release out of its data dir.
runs_installed() {
	cmp -s "/proc/$1/exe" "$binary" || readlink "/proc/$1/exe" | grep -q '/server/releases/'
}

start_service() {
	pid=$("${init}_pid")
	# The note outlasts a run that changes files but restarts nothing.
	stale=/run/$name.stale
	if $service_changed && [ -n "$pid" ]; then
		echo "$pid" >"$stale"
	fi
	[ ! -d /run/systemd/system ] || systemctl daemon-reload
	! switch SKIP_ENABLE || return 0
	"${init}_enable"
	! switch SKIP_START || return 0

	if [ -z "$pid" ] || switch FORCE_RESTART || grep -qsx "$pid" "$stale" || ! runs_installed "$pid"; then
		say "Starting $name"
		"${init}_restart"
	else
		say "Nothing changed, so $name was not restarted"
	fi
	rm -f "$stale"
	[ "$patience" = 0 ] || await_ready
}

main() {
	case ${1:-} in -h | --help)
		say "Usage: [INSTALL_QUORATE_*=...] install.sh [server|agent|witness] [FLAG...]; the top of this script lists the variables"
		return
		;;
	esac
	[ "$(uname -s)" = Linux ] || die "quorate runs on Linux only"
	[ "$(id -u)" = 0 ] || die "run this as root"
	umask 022
	read_options
	staged=''
	# Not /tmp, which may be a tmpfs too small for the archive.
	work=$(mktemp -d "${TMPDIR:-/var/tmp}/quorate-install.XXXXXX")
	trap 'rm -rf "$work" ${staged:+"$staged"}' EXIT
	trap 'exit 130' INT
	trap 'exit 143' HUP TERM

	# Whatever can be refused is refused before the host changes.
	split_words "$@"
	read_words
	env_text >"$work/env"
	find_init
	find_binary

	changed=false
	put "$fresh" "$binary" 755 runs_here
	put "$work/env" "$env_file" 600
	if [ "$init" = systemd ]; then
		write systemd_text "$service_file" 644
	else
		write openrc_text "$service_file" 755
	fi
	service_changed=$changed
	[ "$init" = systemd ] || write logrotate_text "/etc/logrotate.d/$name" 644
	write killall_text "$bin_dir/quorate-killall.sh" 755
	write uninstall_text "$bin_dir/$name-uninstall.sh" 755
	if [ "$role" != witness ]; then
		make_links
		have nft || say "Running Pods needs nft, which is missing; install nftables"
	fi
	start_service
}

# Last, so that a download that was cut short runs nothing.
main "$@"
