package tlssep

import (
	"crypto"
	"crypto/tls"
	"io"
	"testing"
	"time"
)

func TestCryptoTLSServesWithAKeyInTheKeeper(t *testing.T) {
	for _, identity := range []string{"", "rsa", "ed25519"} {
		for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
			t.Run(identity+" "+tls.VersionName(version), func(t *testing.T) {
				address := serveOnce(t, presenting(must(Certificate(identity))), greet)
				conn, err := tls.Dial("tcp", address, &tls.Config{RootCAs: roots, MaxVersion: version})
				expectError(t, err, nil)
				expect(t, string(must(io.ReadAll(closedLater(t, conn)))), "hello")
			})
		}
	}
}

func TestCryptoTLSConnectsWithAKeyInTheKeeper(t *testing.T) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		server := presenting(theirs)
		server.ClientAuth = tls.RequireAndVerifyClientCert
		server.ClientCAs = roots
		address := serveOnce(t, server, func(conn *tls.Conn) {
			if conn.Handshake() == nil {
				io.WriteString(conn, conn.ConnectionState().PeerCertificates[0].DNSNames[0])
			}
		})
		client := presenting(must(ClientCertificate("")))
		client.RootCAs = roots
		client.MaxVersion = version
		conn, err := tls.Dial("tcp", address, client)
		expectError(t, err, nil)
		expect(t, string(must(io.ReadAll(closedLater(t, conn)))), "client.test")
	}
}

func TestAKeySignsNothingElse(t *testing.T) {
	key := must(Certificate("")).PrivateKey.(crypto.MessageSigner)
	_, err := key.SignMessage(nil, []byte("a letter"), crypto.SHA256)
	expectError(t, err, ErrDenied)
	_, err = key.Sign(nil, make([]byte, 32), crypto.SHA256)
	expectError(t, err, ErrDenied)
	_, err = Certificate("mute")
	expectError(t, err, ErrDenied)
}

func TestGetCertificateFollowsARenewal(t *testing.T) {
	defer func(usual time.Duration) { renewalCheck = usual }(renewalCheck)
	get := GetCertificate("renewed")
	first := must(get(nil))
	expect(t, must(get(nil)), first)
	renewalCheck = 0
	putIdentity("renewed", newKey())
	eventually(t, "the new certificate", func() bool { return !must(get(nil)).Leaf.Equal(first.Leaf) })
}
