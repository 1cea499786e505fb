#!/bin/sh
# Runs in the booted machine, which has no network. Sets up the world that the guides take for
# granted, and follows them.
set -eu
# shellcheck source=tests/packages/common.sh
. /opt/common.sh

# usage: follow GUIDE USER
follow() {
	step "the guide $1.md works"
	/opt/follow.py <"/usr/share/doc/tlssep/guides/$1.md" >"/run/$1.sh"
	as "$2" sh "/run/$1.sh"
}

# usage: issue NAME [OPTION...], for openssl req
issue() {
	name=$1
	shift
	quietly openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 90 \
		-subj "/CN=$name" -keyout "$name.key" -out "$name.pem" "$@"
}

leaf() {
	issue "$1" -CA corp-ca.pem -CAkey corp-ca.key -addext basicConstraints=CA:FALSE \
		-addext "subjectAltName=DNS:$1"
}

echo '127.0.0.1 www.example.org billing.corp.example' >>/etc/hosts
useradd --create-home alice
useradd billing
cd /home/alice
follow client alice

mkdir /srv/world
cd /srv/world
issue corp-ca
leaf localhost
leaf billing
leaf billing.corp.example

# Pebble is an ACME server for tests. The system trusts the root that it makes.
cat >pebble.json <<'END'
{ "pebble": { "certificate": "localhost.pem", "privateKey": "localhost.key", "httpPort": 80,
  "listenAddress": "127.0.0.1:14000", "managementListenAddress": "127.0.0.1:15000" } }
END
systemd-run --quiet --same-dir -E PEBBLE_VA_NOSLEEP=1 -E PEBBLE_WFE_NONCEREJECT=0 \
	pebble -config pebble.json
eventually curl -sf --cacert corp-ca.pem -o /usr/local/share/ca-certificates/pebble.crt \
	https://localhost:15000/roots/0
quietly update-ca-certificates
cat >>/etc/letsencrypt/cli.ini <<'END'
server = https://localhost:14000/dir
non-interactive = true
agree-tos = true
register-unsafely-without-email = true
no-random-sleep-on-renew = true
END
export REQUESTS_CA_BUNDLE=/srv/world/corp-ca.pem
mkdir site
systemd-run --quiet --unit=site --same-dir python3 -m http.server -b 127.0.0.1 -d site 8080
follow server root

step 'the server shows the renewed certificate'
shows_renewed() {
	[ "$(openssl s_client -connect www.example.org:443 </dev/null 2>/dev/null | openssl x509)" = \
		"$(openssl x509 -in /etc/letsencrypt/archive/www.example.org/cert2.pem)" ]
}
eventually shows_renewed
systemctl --quiet disable --now www.service
systemctl stop site

cat >billing.py <<'END'
import http.server, ssl

class Greeter(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        page = f"Hello, {self.connection.getpeercert()['subjectAltName'][0][1]}\n".encode()
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(page), page))

tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="corp-ca.pem")
tls.verify_mode = ssl.CERT_REQUIRED
tls.load_cert_chain("billing.corp.example.pem", "billing.corp.example.key")
server = http.server.HTTPServer(("127.0.0.1", 9443), Greeter)
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
END
systemd-run --quiet --same-dir python3 billing.py
follow policy root
