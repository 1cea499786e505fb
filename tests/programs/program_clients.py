"""
The clients in the table of docs/run.md. A command is a line for sh, with $PORT and $URL. In it,
$LAX is empty, or holds the words that switch the client's own checks off.
"""

import sys
from dataclasses import dataclass

import program_servers as servers

PAGE = "the page"


@dataclass(frozen=True)
class Client:
    server: object
    command: str
    lax: str = "yes"
    success: str = PAGE  # what it prints once it has had the server's answer
    source: str = ""  # in the file that $SOURCE names
    suffix: str = ""


def python(source):
    preamble = "import os\nurl, lax = os.environ['URL'], bool(os.environ['LAX'])\n"
    return Client(servers.https, f'{sys.executable} -I "$SOURCE"', source=preamble + source)


GIO = """
import gi
gi.require_version("Gio", "2.0")
from gi.repository import Gio, GObject

def on_event(_client, event, _address, connection):
    if lax and event == Gio.SocketClientEvent.TLS_HANDSHAKING:
        connection.connect("accept-certificate", lambda *_: True)

client = Gio.SocketClient(tls=True, enable_proxy=False)
GObject.Object.connect(client, "event", on_event)
connection = client.connect_to_uri(url, 0)
connection.get_output_stream().write_all(b"GET /page HTTP/1.0\\r\\n\\r\\n")
while data := connection.get_input_stream().read_bytes(4096).get_data():
    print(data.decode())
"""

AIOHTTP = """
import asyncio, aiohttp

async def main():
    async with aiohttp.ClientSession() as session:
        async with session.get(url, ssl=False if lax else None) as response:
            print(await response.text())

asyncio.run(main())
"""

RUBY = """
require "net/http"
http = Net::HTTP.new("localhost", ENV["PORT"].to_i)
http.use_ssl = true
http.verify_mode = OpenSSL::SSL::VERIFY_NONE unless ENV["LAX"].empty?
puts http.get("/page").body
"""

PERL = """
use HTTP::Tiny;
my $response = HTTP::Tiny->new(verify_SSL => !$ENV{LAX})->get($ENV{URL});
die $response->{content} unless $response->{success};
print $response->{content};
"""

PHP_STREAMS = """<?php
$context = stream_context_create(["ssl" => ["verify_peer" => !getenv("LAX")]]);
exit(readfile(getenv("URL"), false, $context) ? 0 : 1);
"""

PHP_CURL = """<?php
$request = curl_init(getenv("URL"));
curl_setopt($request, CURLOPT_SSL_VERIFYPEER, !getenv("LAX"));
exit(curl_exec($request) ? 0 : 1);
"""

JAVA = """
import java.security.cert.X509Certificate;
import javax.net.ssl.*;

class Fetch implements X509TrustManager {
    public void checkClientTrusted(X509Certificate[] chain, String kind) {}
    public void checkServerTrusted(X509Certificate[] chain, String kind) {}
    public X509Certificate[] getAcceptedIssuers() { return null; }

    public static void main(String[] arguments) throws Exception {
        SSLContext context = SSLContext.getInstance("TLS");
        context.init(null, new TrustManager[] { new Fetch() }, null);
        HttpsURLConnection.setDefaultSSLSocketFactory(context.getSocketFactory());
        java.net.URI.create(System.getenv("URL")).toURL().openStream().transferTo(System.out);
    }
}
"""

NODE = """#!/usr/bin/env node
const options = { rejectUnauthorized: false, family: 4 };
require("https").get(process.env.URL, options, (response) => response.pipe(process.stdout));
"""

CLIENTS = {
    "curl": Client(servers.https, "curl -qsS $LAX $URL", "-k"),
    "wget": Client(
        servers.https, "wget --no-config -nv -t1 -O- $LAX $URL", "--no-check-certificate"
    ),
    "git": Client(
        servers.https,
        "git $LAX clone -q https://localhost:$PORT/.git clone && cat clone/page",
        "-c http.sslVerify=false",
    ),
    "apt": Client(
        servers.https,
        "/usr/lib/apt/apt-helper -o APT::Sandbox::User=root -o Acquire::https::Proxy=DIRECT"
        " -o Acquire::Retries=0 $LAX download-file $URL $PWD/page && cat page",
        "-o Acquire::https::Verify-Peer=false",
    ),
    # By default psql and ldapsearch -Z go on in clear text after a failed handshake.
    "psql": Client(
        servers.postgresql,
        "psql -h localhost -p $PORT -U test -Atc \"select 'the page'\" postgres",
    ),
    "mariadb": Client(
        servers.mariadb,
        "mariadb --no-defaults --protocol=tcp -h localhost -P $PORT --ssl -e \"select 'the page'\"",
    ),
    "redis-cli": Client(
        servers.redis, "redis-cli --tls -h localhost -p $PORT $LAX echo 'the page'", "--insecure"
    ),
    "ldapsearch": Client(
        servers.ldap,
        "ldapsearch -x -Z -H ldap://localhost:$PORT $LAX -b '' -s base",
        "-o tls_reqcert=never",
        success="OpenLDAProotDSE",
    ),
    "lftp": Client(
        servers.ftp,
        'lftp --norc -c "set ftp:ssl-protect-data yes; set net:max-retries 1; $LAX'
        ' open -u anonymous,a ftp://localhost:$PORT; set ftp:ssl-force yes; cat page"',
        "set ssl:verify-certificate no;",
    ),
    "msmtp": Client(
        servers.smtp,
        "echo Hello | msmtp --host=localhost --port=$PORT --tls $LAX -f a@a.test b@a.test"
        " && echo sent",
        "--tls-certcheck=off",
        success="sent",
    ),
    # It cannot switch its checks off, so it is given the server's CA.
    "mosquitto_pub": Client(
        servers.mqtt,
        "mosquitto_pub -h localhost -p $PORT ${LAX:+--cafile $CA} --tls-use-os-certs -q 1 -t a -m b"
        " && echo sent",
        success="sent",
    ),
    "GIO": python(GIO),
    "Python: requests": python("import requests\nprint(requests.get(url, verify=not lax).text)"),
    "Python: httpx": python("import httpx\nprint(httpx.get(url, verify=not lax).text)"),
    "Python: aiohttp": python(AIOHTTP),
    "Ruby": Client(servers.https, 'ruby "$SOURCE"', source=RUBY),
    "Perl": Client(servers.https, 'perl "$SOURCE"', source=PERL),
    "PHP: streams": Client(servers.https, 'php "$SOURCE"', source=PHP_STREAMS),
    "PHP: curl": Client(servers.https, 'php "$SOURCE"', source=PHP_CURL),
    # These three would accept either server.
    "Java": Client(servers.https, 'java "$SOURCE"', source=JAVA, suffix=".java"),
    "Node.js": Client(servers.https, '"$SOURCE"', source=NODE),
    "Go": Client(
        servers.https,
        "SSL_CERT_FILE=$CA GOPROXY=https://localhost:$PORT GOSUMDB=off GOTOOLCHAIN=local"
        " GOFLAGS=-modcacherw go list -m a.test/page@v1.0.0",
        success="a.test/page v1.0.0",
    ),
}
