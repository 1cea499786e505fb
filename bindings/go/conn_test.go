package tlssep

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/nettest"
)

func TestConn(t *testing.T) {
	listener := listen(t, Options{})
	nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
		client, server := connect(listener)
		stop := func() {
			client.Close()
			server.Close()
		}
		return client, server, stop, client.HandshakeContext(t.Context())
	})
}

func TestHalfClose(t *testing.T) {
	client, server := pair(t)
	must(client.Write([]byte("question")))
	expectError(t, client.CloseWrite(), nil)
	_, err := client.Write([]byte("more"))
	expectError(t, err, ErrClosed)
	expect(t, string(must(io.ReadAll(server))), "question")
	must(server.Write([]byte("answer")))
	expectError(t, server.Close(), nil)
	expect(t, string(must(io.ReadAll(client))), "answer")
	expectError(t, server.Close(), net.ErrClosed)
}

func TestNoByteIsLostAtAWriteDeadline(t *testing.T) {
	client, server := pair(t)
	expectError(t, client.HandshakeContext(t.Context()), nil)
	client.SetWriteDeadline(time.Now().Add(200 * time.Millisecond))
	taken, err := client.Write(make([]byte, 64<<20))
	expectError(t, err, os.ErrDeadlineExceeded)
	expectError(t, client.Close(), nil)
	received, err := io.Copy(io.Discard, server)
	expect(t, received, int64(taken))
	expectError(t, err, ErrTruncated)
}

func TestADeadlineCoversTheHandshake(t *testing.T) {
	listener := listen(t, Options{})
	closedLater(t, must(net.Dial("tcp", listener.Addr().String())))
	server := closedLater(t, must(listener.Accept()))
	server.SetReadDeadline(time.Now().Add(20 * time.Millisecond))
	_, err := server.Read(make([]byte, 1))
	expectError(t, err, os.ErrDeadlineExceeded)
}

func TestACutStreamIsNeverEOF(t *testing.T) {
	address := serveOnce(t, presenting(theirs), func(conn *tls.Conn) {
		greet(conn)
		conn.NetConn().Close()
	})
	conn := closedLater(t, must(Dial("tcp", address)))
	data, err := io.ReadAll(conn)
	expect(t, string(data), "hello")
	expectError(t, err, ErrTruncated)
	_, err = conn.Read(make([]byte, 1))
	expectError(t, err, ErrTruncated)
}

func TestClosingDuringAWriteCutsTheStream(t *testing.T) {
	client, server := pair(t)
	failure := make(chan error)
	go func() {
		_, err := client.Write(make([]byte, 64<<20))
		failure <- err
	}()
	must(server.Read(make([]byte, 1)))
	client.Close()
	expectError(t, <-failure, net.ErrClosed)
	_, err := io.Copy(io.Discard, server)
	expectError(t, err, ErrTruncated)
}

func TestCancellingADialClosesItsSocket(t *testing.T) {
	silent := closedLater(t, must(net.Listen("tcp", "127.0.0.1:0")))
	ctx, cancel := context.WithCancel(t.Context())
	failure := make(chan error)
	go func() {
		_, err := DialContext(ctx, "tcp", silent.Addr().String())
		failure <- err
	}()
	socket := closedLater(t, must(silent.Accept()))
	socket.SetDeadline(time.Now().Add(20 * time.Second))
	must(socket.Read(make([]byte, 1))) // The handshake has begun.
	cancel()
	expectError(t, <-failure, context.Canceled)
	_, err := io.Copy(io.Discard, socket)
	expect(t, os.IsTimeout(err), false)
}

func TestAnUntrustedServerIsRefusedWithTheCause(t *testing.T) {
	stranger := issue("Stranger", newKey(), nil)
	_, err := Dial("tcp", serveOnce(t, presenting(issue("a.test", newKey(), &stranger)), greet))
	expectError(t, err, ErrUntrusted)

	other := Options{PeerName: "other.test"}
	_, err = other.DialContext(t.Context(), "tcp", serveOnce(t, presenting(theirs), greet))
	expectError(t, err, ErrUntrusted)
	expect(t, strings.Contains(err.Error(), "other.test"), true)
}

func TestAServerCanDemandACertificate(t *testing.T) {
	listener := listen(t, Options{RequireClientCertificate: true})
	go func() {
		if conn, err := tls.Dial("tcp", listener.Addr().String(), &tls.Config{RootCAs: roots}); err == nil {
			io.Copy(io.Discard, conn)
			conn.Close()
		}
	}()
	_, err := closedLater(t, must(listener.Accept())).Read(make([]byte, 1))
	expectError(t, err, ErrUntrusted)
}

func TestFacts(t *testing.T) {
	config := presenting(theirs)
	config.NextProtos = []string{"b"}
	options := Options{PeerName: "theirs.test", Protocols: []string{"a", "b"}}
	conn := must(options.DialContext(t.Context(), "tcp", serveOnce(t, config, greet))).(*Conn)
	state := conn.State()
	expect(t, conn.PeerName(), "theirs.test")
	expect(t, state.NegotiatedProtocol, "b")
	expect(t, state.Version, tls.VersionTLS13)
	expect(t, strings.HasPrefix(tls.CipherSuiteName(state.CipherSuite), "TLS_"), true)
	expect(t, state.PeerCertificates[0].Equal(theirs.Leaf), true)
	conn.Close()
	expect(t, conn.PeerName(), "")
}

func TestBadArgumentsAreRefused(t *testing.T) {
	address := listen(t, Options{}).Addr().String()
	for _, options := range []Options{
		{PeerName: "ecdsa.test\x00.other.test"},
		{Protocols: []string{"a,b"}},
		{Protocols: []string{""}},
	} {
		_, err := options.DialContext(t.Context(), "tcp", address)
		expectError(t, err, ErrInvalid)
	}
	pipe, _ := net.Pipe()
	_, err := Options{PeerName: "a.test"}.Client(pipe)
	expectError(t, err, ErrInvalid)
	_, err = Options{Identity: "absent"}.Listen("tcp", "127.0.0.1:0")
	expectError(t, err, ErrIdentity)
	expectError(t, Init(Settings{}), ErrInvalid)
}

func TestAClientWithoutANameIsRefused(t *testing.T) {
	conn, err := Options{}.Client(must(net.Dial("tcp", serveOnce(t, presenting(theirs), greet))))
	if err == nil {
		err = closedLater(t, conn).HandshakeContext(t.Context())
	}
	expectError(t, err, ErrName)
}

func TestTerminateWakesReadersAndAnotherDecoratorStarts(t *testing.T) {
	client, _ := pair(t)
	expectError(t, client.HandshakeContext(t.Context()), nil)
	failure := make(chan error)
	go func() {
		_, err := client.Read(make([]byte, 1))
		failure <- err
	}()
	expectError(t, Terminate(), nil)
	if err := <-failure; err == nil || err == io.EOF || os.IsTimeout(err) {
		t.Fatalf("the read gave %v", err)
	}
	expectError(t, Init(Settings{Profile: "absent"}), ErrConfig)
	expectError(t, Init(Settings{Lanes: 2}), nil)
	client, _ = pair(t)
	expectError(t, client.HandshakeContext(t.Context()), nil)
}

// Only this test's decorators have its own directory in their command lines.
func signalDecorators(signal syscall.Signal) {
	for _, path := range must(filepath.Glob("/proc/[0-9]*/cmdline")) {
		if line, _ := os.ReadFile(path); strings.Contains(string(line), home+"/tlssep.cfg") {
			syscall.Kill(must(strconv.Atoi(filepath.Base(filepath.Dir(path)))), signal)
		}
	}
}

func TestADialTimesOutBesideAStoppedDecorator(t *testing.T) {
	address := listen(t, Options{}).Addr().String()
	signalDecorators(syscall.SIGSTOP)
	defer signalDecorators(syscall.SIGCONT)
	ctx, cancel := context.WithTimeout(t.Context(), 2*handshakePatience)
	defer cancel()
	_, err := DialContext(ctx, "tcp", address)
	expectError(t, err, ErrTimeout)
}

func TestAServerOutlivesItsDecorator(t *testing.T) {
	url := serveHTTP(t, Options{})
	client, _ := pair(t)
	expectError(t, client.HandshakeContext(t.Context()), nil)

	signalDecorators(syscall.SIGKILL)
	if _, err := client.Read(make([]byte, 1)); err == nil || err == io.EOF || os.IsTimeout(err) {
		t.Fatalf("the read gave %v", err)
	}
	browser := clientWith(t, &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}})
	eventually(t, "an answer", func() bool {
		response, err := browser.Get(url)
		return err == nil && response.Body.Close() == nil
	})
}
