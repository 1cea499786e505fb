# shellcheck shell=sh
# What the parts of scripts/test-packages share.

step() {
	printf -- '-- %s\n' "$*"
}

fail() {
	echo "FAILED: $*" >&2
	exit 1
}

# Shows the end of a command's output only if it fails.
quietly() {
	output=$("$@" 2>&1) || fail "$*:
$(printf '%s\n' "$output" | tail -n 30)"
}

same() {
	[ "$1" = "$2" ] || fail "expected \"$1\", but got \"$2\""
}

# Whether the command succeeds, and prints a line that matches the pattern.
prints() {
	pattern=$1
	shift
	output=$("$@" 2>&1) && printf '%s\n' "$output" | grep -q -e "$pattern"
}

# The command must fail, and say why in a line that matches the pattern.
refused() {
	pattern=$1
	shift
	! output=$("$@" 2>&1) || fail "$* succeeded"
	printf '%s\n' "$output" | grep -q -e "$pattern" || fail "$*: $output"
}

# Whether a shell command, whatever its status, prints a whole line for each Perl pattern.
shows() {
	output=$(timeout 60 sh -c "$1" 2>&1 | tr -d '\r')
	shift
	for pattern; do
		printf '%s\n' "$output" | grep -qxP -e "$pattern" || return 1
	done
}

eventually() {
	output=
	deadline=$(($(date +%s) + 120))
	until "$@"; do
		[ "$(date +%s)" -lt $deadline ] || fail "gave up waiting for $*: $output"
		sleep 0.2
	done
}

as() {
	user=$1
	shift
	setpriv --reuid="$user" --regid="$user" --init-groups -- "$@"
}

apt_install() {
	quietly apt-get -y install --no-install-recommends "$@"
}
