# shellcheck shell=sh
# What the ports' scripts share. They run from the top of the source tree.

top=$PWD

# The ports link against this tree's library, and find one at run time as any program does.
TLSSEP_BUILD=${TLSSEP_BUILD:-$top/build/plain}

# Shows a command's output only if it fails.
quietly() {
	output=$("$@" 2>&1) || {
		printf '%s\n' "$output" | tail -n 60 >&2
		exit 1
	}
}

need_library() {
	if [ ! -e "$TLSSEP_BUILD/build.ninja" ]; then
		scripts/build plain
		TLSSEP_BUILD=$top/build/plain
	fi
	TLSSEP_BUILD=$(cd "$TLSSEP_BUILD" && pwd)
	quietly ninja -C "$TLSSEP_BUILD" lib/libtlssep.so.1.0.0
}

# usage: compile DIRECTORY COMPILER_ARGUMENT...
# Compiles our own files there. compile_flags.txt is for clang-tidy -p DIRECTORY.
compile() (
	cd "$1" || exit
	shift
	set -- -std=gnu11 -D_GNU_SOURCE -O2 -g -fPIC -D_FORTIFY_SOURCE=2 -fstack-protector-strong \
		-Wall -Wextra -Wno-unused-parameter -Wconversion -Wshadow -Wformat=2 -Werror \
		-I "$top/include" "$@"
	printf '%s\n' "$@" | grep -v '\.c$' >compile_flags.txt
	cc -c "$@"
)

# Debian's archives that this machine already uses, as sources, with an apt state of our own.
source_apt() {
	apt-get -qq -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=/dev/null \
		-o Dir::State::Lists="$state/lists" -o Dir::Cache="$state/cache" \
		-o APT::Sandbox::User="$(id -un)" "$@"
}

# Unpacks Debian's source of a package, with Debian's patches, as build/ports/PACKAGE/source.
fetch_source() (
	home=$top/build/ports/$1
	state=$top/build/ports/apt
	[ ! -d "$home/source" ] || exit 0

	echo "Fetching the source of $1" >&2
	rm -rf "$home"
	mkdir -p "$state/lists/partial" "$state/cache" "$home/download"
	# shellcheck disable=SC2016 # apt expands these.
	apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) main' \
		'Identifier: Packages' 'Component: main' 'Origin: Debian' | sort -u >"$state/sources.list"
	if [ ! -s "$state/sources.list" ]; then
		echo "$0: apt knows no Debian archive; run apt-get update" >&2
		exit 1
	fi
	source_apt update
	cd "$home/download" || exit
	source_apt source --download-only "$1"
	dpkg-source -q --no-check --extract ./*.dsc unpacked # apt has checked the signed sums.
	mv unpacked ../source
)
