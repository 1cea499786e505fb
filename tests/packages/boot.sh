#!/bin/sh
# With "prepare", makes a fresh Debian root bootable. That machine's systemd then runs the rest.
set -eu
# shellcheck source=tests/packages/common.sh
. /opt/common.sh

if [ "${1:-}" = prepare ]; then
	quietly apt-get update
	apt_install linux-image-cloud-amd64 systemd-sysv udev dbus procps socat /srv/debs/old/*.deb \
		gcc libc6-dev pkgconf curl certbot pebble
	quietly dpkg --purge tlssep libtlssep-dev libtlssep1 # Their dependencies stay.
	cat >/etc/systemd/system/test.service <<-END
		[Unit]
		SuccessAction=poweroff-immediate
		FailureAction=poweroff-immediate
		After=multi-user.target
		Requires=multi-user.target
		[Service]
		ExecStart=/opt/boot.sh
		StandardOutput=tty
	END
	systemctl --quiet mask serial-getty@ttyS0.service
	exit
fi
trap 'journalctl --no-pager -n 30 -u "tlssep*"' EXIT

step 'installing starts the socket'
quietly dpkg -i /srv/debs/old/*.deb
same active "$(systemctl is-active tlssep.socket)"

/opt/guides.sh

tlssep dev /root/keys >/dev/null
install -m 0644 /root/keys/ca.pem /root/keys/localhost.pem /etc/tlssep
install -m 0640 -g tlssep /root/keys/localhost.key /etc/tlssep
cat >/etc/tlssep.cfg <<'END'
verification = ( "ca", "first-use" );
capath = "/etc/tlssep/ca.pem";
certpath = "/etc/tlssep/localhost.pem";
privkeypath = "/etc/tlssep/localhost.key";
users = ( "www-data" );
programs = ({
    profile = "shop";
    certpath = "/etc/tlssep/localhost.pem";
    privkeypath = "/etc/tlssep/localhost.key";
});
END

# Under no_new_privs, so through the service.
echoes() {
	output=$(echo hello | as daemon setpriv --no-new-privs tlssep connect "localhost:$1" 2>&1) &&
		[ "$output" = hello ]
}

step 'the hardened example serves through the service'
systemd-run --quiet socat TCP-LISTEN:8080,bind=127.0.0.1,reuseaddr,fork EXEC:cat
cp /usr/share/doc/tlssep/examples/tlssep-example.service /etc/systemd/system
systemctl start tlssep-example
eventually echoes 443
server=$(systemctl show --value -p MainPID tlssep-example)

step 'a bound socket gives its key to the unit that it is mounted in, and to no other'
systemctl start tlssep@shop.socket
systemd-run --quiet --unit=shop -p DynamicUser=yes -E TLSSEP_SOCKET=/run/tlssep/socket \
	-p BindReadOnlyPaths=/run/tlssep/profiles/shop:/run/tlssep tlssep serve 8443 8080
eventually echoes 8443
refused 'Permission denied' \
	as daemon env TLSSEP_SOCKET=/run/tlssep/profiles/shop/socket tlssep serve 8444 8080
refused 'may not use' systemd-run --pipe --wait -p DynamicUser=yes -p RuntimeMaxSec=60 \
	tlssep serve --profile shop 8444 8080

step 'stopping the service and upgrading it cut nothing'
mkfifo /run/input
as daemon setpriv --no-new-privs tlssep connect localhost:443 </run/input >/run/output &
exec 3>/run/input
say() {
	echo "$1" >&3
	eventually grep -q "$1" /run/output
}
say started
systemctl stop tlssep.service
say stopped
echoes 443 || fail "$output"
listeners() {
	systemctl show --value -p MainPID tlssep.service tlssep@shop.service | grep .
}
before=$(listeners)
socket=$(stat -c %i /run/tlssep/socket)
quietly dpkg -i /srv/debs/new/*.deb
say upgraded
exec 3>&-
wait $!
same '' "$(listeners | grep -xF -e "$before" -e 0 || true)"
same "$socket" "$(stat -c %i /run/tlssep/socket)"
same "$server" "$(systemctl show --value -p MainPID tlssep-example)"
echoes 443 || fail "$output"
echoes 8443 || fail "$output"

step 'the decorators end with their programs, and removal closes the sockets'
systemctl stop tlssep-example shop
no_keeper() {
	! pgrep tlssep-keeper >/dev/null
}
eventually no_keeper
quietly dpkg --remove tlssep
same '' "$(systemctl list-units --no-legend --state=active 'tlssep*.socket' 'tlssep*.service')"

trap - EXIT
echo 'The units work.'
