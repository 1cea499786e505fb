package tlssep

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

const patience = 60 * time.Second

var (
	home   string          // has the policy and the keys
	ca     tls.Certificate // the policy trusts it
	roots  = x509.NewCertPool()
	theirs tls.Certificate // for peers that use crypto/tls
)

const policy = `
log_socket = "%[1]s/log";
capath = "%[1]s/ca.pem";
client_capath = "%[1]s/ca.pem";
certpath = "%[1]s/ecdsa.pem";
privkeypath = "%[1]s/ecdsa.pem";
client_certpath = "%[1]s/client.pem";
client_privkeypath = "%[1]s/client.pem";
signing = true;
identities = (
	{ name = "rsa"; certpath = "%[1]s/rsa.pem"; privkeypath = "%[1]s/rsa.pem"; },
	{ name = "ed25519"; certpath = "%[1]s/ed25519.pem"; privkeypath = "%[1]s/ed25519.pem"; },
	{ name = "renewed"; certpath = "%[1]s/renewed.pem"; privkeypath = "%[1]s/renewed.pem"; },
	{ name = "mute"; certpath = "%[1]s/rsa.pem"; privkeypath = "%[1]s/rsa.pem"; signing = false; }
);
`

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newKey() crypto.Signer {
	return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
}

// issue makes a certificate for the name and for loopback, or a root if there is no issuer.
func issue(name string, key crypto.Signer, issuer *tls.Certificate) tls.Certificate {
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().Add(24 * time.Hour),
		BasicConstraintsValid: true,
	}
	if issuer == nil {
		template.IsCA = true
		template.KeyUsage = x509.KeyUsageCertSign
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	} else {
		template.DNSNames = []string{name}
		template.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1)}
	}
	der := must(x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: must(x509.ParseCertificate(der))}
}

func put(name string, data []byte) {
	path := filepath.Join(home, name)
	if err := errors.Join(os.WriteFile(path+".new", data, 0o600), os.Rename(path+".new", path)); err != nil {
		panic(err)
	}
}

func putIdentity(name string, key crypto.Signer) {
	der := issue(name+".test", key, &ca).Leaf.Raw
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	private := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})
	put(name+".pem", append(text, private...))
}

func TestMain(m *testing.M) {
	home = must(os.MkdirTemp("", "tlssep-go-"))
	defer os.RemoveAll(home)
	ca = issue("Root", newKey(), nil)
	roots.AddCert(ca.Leaf)
	theirs = issue("theirs.test", newKey(), &ca)
	put("ca.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Leaf.Raw}))
	putIdentity("ecdsa", newKey())
	putIdentity("client", newKey())
	putIdentity("renewed", newKey())
	putIdentity("rsa", must(rsa.GenerateKey(rand.Reader, 2048)))
	_, edwards, _ := ed25519.GenerateKey(rand.Reader)
	putIdentity("ed25519", edwards)
	put("tlssep.cfg", fmt.Appendf(nil, policy, home))
	os.Setenv("TLSSEP_CONFIG", filepath.Join(home, "tlssep.cfg"))
	os.Unsetenv("TLSSEP_PROFILE")
	os.Unsetenv("TLSSEP_SOCKET")
	m.Run()
	Terminate()
}

func expect[T comparable](t *testing.T, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Fatalf("got %v, wanted %v", got, wanted)
	}
}

func expectError(t *testing.T, got, wanted error) {
	t.Helper()
	if !errors.Is(got, wanted) {
		t.Fatalf("got the error %v, wanted %v", got, wanted)
	}
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for began := time.Now(); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Since(began) > patience {
			t.Fatal("gave up waiting for " + what)
		}
	}
}

func closedLater[T interface{ Close() error }](t *testing.T, closer T) T {
	t.Cleanup(func() { closer.Close() })
	return closer
}

func listen(t *testing.T, options Options) net.Listener {
	return closedLater(t, must(options.Listen("tcp", "127.0.0.1:0")))
}

// connect gives both ends of a new connection, whose handshakes may still be running.
func connect(listener net.Listener) (client, server *Conn) {
	address := listener.Addr().String()
	client = must(Options{PeerName: address}.Client(must(net.Dial("tcp", address))))
	return client, must(listener.Accept()).(*Conn)
}

func pair(t *testing.T) (client, server *Conn) {
	client, server = connect(listen(t, Options{}))
	client.SetDeadline(time.Now().Add(patience))
	server.SetDeadline(time.Now().Add(patience))
	return closedLater(t, client), closedLater(t, server)
}

// serveOnce has crypto/tls talk to one client, and gives its address.
func serveOnce(t *testing.T, config *tls.Config, talk func(*tls.Conn)) string {
	listener := closedLater(t, must(tls.Listen("tcp", "127.0.0.1:0", config)))
	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			talk(conn.(*tls.Conn))
		}
	}()
	return listener.Addr().String()
}

func presenting(certificate tls.Certificate) *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{certificate}}
}

func greet(conn *tls.Conn) {
	conn.Write([]byte("hello"))
}
