#!/bin/sh
# Runs in a scratch directory that holds a clone called "checkout".
set -eu
# shellcheck source=tests/packages/common.sh
. "$(dirname "$0")/common.sh"

step 'meson dist makes an archive'
quietly meson setup checkout/build checkout
quietly meson dist -C checkout/build --no-tests
mkdir -p program/subprojects/libtlssep
tar -xf checkout/build/meson-dist/libtlssep-*.tar.xz --strip-components=1 \
	-C program/subprojects/libtlssep

step 'the archive builds, and installs below DESTDIR with no set-id bit'
quietly meson setup --prefix=/usr --libdir=lib -Dman=enabled distribution program/subprojects/libtlssep
quietly env DESTDIR="$PWD/stage" meson install -C distribution
for file in bin/tlssep libexec/tlssep-decorator lib/libtlssep.so.1 lib/pkgconfig/tlssep.pc \
	include/tlssep.h lib/systemd/system/tlssep.socket share/man/man3/tlssep_close.3 \
	share/man/man5/tlssep.cfg.5 share/bash-completion/completions/tlssep; do
	[ -e "stage/usr/$file" ] || fail "$file is not installed"
done
[ -x stage/usr/share/tlssep/certbot-deploy-hook ] || fail 'the hook is not executable'
same '' "$(find stage -type f -perm /6000)"
same '' "$(grep -rlF "$PWD/stage" stage || true)"

step 'a program takes it as a subproject'
cp checkout/examples/client.c checkout/examples/server.c checkout/examples/listen.h program
cat >program/meson.build <<'END'
project('program', 'c')
tlssep = dependency('tlssep', fallback: 'libtlssep')
executable('client', 'client.c', dependencies: tlssep)
executable('server', 'server.c', dependencies: tlssep)
END
quietly meson setup --force-fallback-for=tlssep built program
quietly ninja -C built

inner=$PWD/built/subprojects/libtlssep
export TLSSEP_DECORATOR="$inner/decorator/tlssep-decorator"
eval "$("$inner/cli/tlssep" dev keys)"
built/server 0 >listening &
trap 'kill $!' EXIT
eventually grep -qs port listening
prints '200 OK' built/client "localhost:$(sed 's/.* //' listening)" / || fail "$output"
