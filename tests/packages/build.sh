#!/bin/sh
# Runs in a fresh Debian root. Leaves the packages in /srv/debs/old, and an upgrade in /srv/debs/new.
set -eu
# shellcheck source=tests/packages/common.sh
. /opt/common.sh

step "the README's commands work from a clone"
quietly apt-get update
apt_install git
git clone --quiet file:///srv/libtlssep.git /srv/libtlssep
cd /srv/libtlssep
prints 'the impostor was refused' scripts/demo || fail "$output"
[ "$1" != --full ] || scripts/test

step 'the packages build, and pass their own tests'
git clean -dfxq
quietly apt-get -y build-dep --no-install-recommends .
quietly dpkg-buildpackage --no-sign
mkdir -p /srv/debs/old /srv/debs/new
cp ../*.deb /srv/debs/old
same '' "$(git status --porcelain)"

step 'lintian finds no error and no warning'
apt_install lintian
as daemon env HOME=/tmp lintian --fail-on error,warning ../*.changes

step 'a later version builds, whose protocol differs'
rm ../*.deb
sed -i '1s/)/+1)/' debian/changelog
sed -i 's/^#define PROTOCOL_VERSION .*/&000/' channel/protocol.h
quietly env DEB_BUILD_OPTIONS=nocheck dpkg-buildpackage --no-sign --build=binary
cp ../*.deb /srv/debs/new
rm /srv/debs/*/*-dbgsym_*
