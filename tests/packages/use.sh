#!/bin/sh
# Runs in a fresh Debian root that has the packages in /srv/debs, and neither sources nor network
# services of its own.
set -eu
# shellcheck source=tests/packages/common.sh
. /opt/common.sh

decorator=/usr/libexec/tlssep-decorator
check_modes() {
	same 'tlssep:tlssep 6555' "$(stat -c '%U:%G %a' $decorator)"
	same 'tlssep:tlssep 700' "$(stat -c '%U:%G %a' /var/lib/tlssep)"
}

step 'the packages install'
quietly apt-get update
apt_install /srv/debs/old/*.deb gcc libc6-dev pkgconf
check_modes
[ -L /etc/systemd/system/sockets.target.wants/tlssep.socket ] || fail 'the socket is not enabled'

step 'an outside program serves and fetches, with a key that its user cannot read'
useradd --create-home alice
useradd bob
cd /home/alice
chmod 755 .
for name in client server; do
	# shellcheck disable=SC2046 # the flags are words
	as alice cc -o $name /usr/share/doc/libtlssep-dev/examples/$name.c \
		$(pkg-config --cflags --libs tlssep)
done
tlssep dev /root/keys >/dev/null
install -m 0644 /root/keys/ca.pem /root/keys/localhost.pem /etc/tlssep
install -m 0640 -g tlssep /root/keys/localhost.key /etc/tlssep
cat >/etc/tlssep.cfg <<'END'
verification = ( "ca", "first-use" );
capath = "/etc/tlssep/ca.pem";
certpath = "/etc/tlssep/localhost.pem";
privkeypath = "/etc/tlssep/localhost.key";
users = ( "alice" );
require_isolation = true;
END
as alice ./server 0 >listening &
eventually grep -qs port listening
address=localhost:$(sed 's/.* //' listening)
prints '200 OK' as alice ./client "$address" / || fail "$output"
refused 'Permission denied' as alice cat /etc/tlssep/localhost.key
refused 'may not use' as bob timeout 30 ./server 0

step 'an upgrade keeps the policy and the pins, and a running program goes on'
state() {
	find /etc/tlssep* /var/lib/tlssep -type f -exec sha256sum {} + | sort
}
before=$(state)
prints /var/lib/tlssep/pins- state || fail 'no key was stored on first use'
mkdir old-library
cp /usr/lib/*/libtlssep.so.1 old-library
apt_install /srv/debs/new/*.deb
prints '+1$' dpkg-query -W tlssep || fail "not upgraded: $output"
check_modes
prints '200 OK' as alice ./client "$address" / || fail "$output"
same "$before" "$(state)"
refused 'speaks protocol.*restart the program' as alice env LD_LIBRARY_PATH=old-library ./client "$address" /

step "removal keeps the pins, and a purge leaves only the administrator's files"
quietly apt-get -y remove tlssep
same "$before" "$(state)"
apt_install /srv/debs/new/*.deb
check_modes
quietly apt-get -y purge tlssep libtlssep1 libtlssep-dev
same "$(echo "$before" | grep -v /var/lib)" "$(state 2>/dev/null)"
same '' "$(dpkg-statoverride --list $decorator)"
