package tlssep

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

func describeRequest(w http.ResponseWriter, request *http.Request) {
	size, _ := io.Copy(io.Discard, request.Body)
	secure := request.TLS != nil && request.TLS.Version == tls.VersionTLS13
	fmt.Fprint(w, request.Proto, " ", secure, " ", size, " ", ClientName(request))
}

func serveHTTP(t *testing.T, options Options) string {
	listener := listen(t, options)
	server := closedLater(t, &http.Server{Handler: http.HandlerFunc(describeRequest)})
	ConfigureServer(server)
	go server.Serve(listener)
	return "https://" + listener.Addr().String()
}

func clientWith(t *testing.T, transport http.RoundTripper) *http.Client {
	client := &http.Client{Transport: transport, Timeout: patience}
	t.Cleanup(client.CloseIdleConnections)
	return client
}

func post(client *http.Client, url string) string {
	response := must(client.Post(url, "text/plain", strings.NewReader(strings.Repeat("x", 2_000_000))))
	defer response.Body.Close()
	return string(must(io.ReadAll(response.Body)))
}

func eachVersion(t *testing.T, test func(t *testing.T, http2 bool, proto string)) {
	t.Run("1.1", func(t *testing.T) { test(t, false, "HTTP/1.1") })
	t.Run("2", func(t *testing.T) { test(t, true, "HTTP/2.0") })
}

func TestOurServerAndTheirClient(t *testing.T) {
	eachVersion(t, func(t *testing.T, http2 bool, proto string) {
		transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: http2}
		url := serveHTTP(t, Options{Protocols: httpProtocols})
		expect(t, post(clientWith(t, transport), url), proto+" true 2000000 ")
	})
}

func TestOurClientKeepsOneConnectionToTheirServer(t *testing.T) {
	eachVersion(t, func(t *testing.T, http2 bool, proto string) {
		var connections atomic.Int32
		server := httptest.NewUnstartedServer(http.HandlerFunc(describeRequest))
		server.TLS = presenting(theirs)
		server.EnableHTTP2 = http2
		server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				connections.Add(1)
			}
		}
		server.StartTLS()
		defer server.Close()
		client := clientWith(t, NewTransport(Options{}))
		for range 3 {
			response := must(client.Get(server.URL))
			expect(t, string(must(io.ReadAll(response.Body))), proto+" true 0 ")
		}
		expect(t, connections.Load(), 1)
		client.CloseIdleConnections()
		expect(t, post(client, server.URL), proto+" true 2000000 ")
	})
}

func TestBothSidesWithAClientCertificate(t *testing.T) {
	url := serveHTTP(t, Options{Protocols: httpProtocols, RequireClientCertificate: true})
	client := clientWith(t, NewTransport(Options{}))
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() {
			if answer := post(client, url); answer != "HTTP/2.0 true 2000000 client.test" {
				t.Error(answer)
			}
		})
	}
	all.Wait()
}

func TestTheTransportRefusesAnUntrustedServer(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	_, err := clientWith(t, NewTransport(Options{})).Get(server.URL)
	expectError(t, err, ErrUntrusted)
}

func TestABodyThatEndsWithACutIsAnError(t *testing.T) {
	address := serveOnce(t, presenting(theirs), func(conn *tls.Conn) {
		conn.Read(make([]byte, 4096))
		conn.Write([]byte("HTTP/1.0 200 OK\r\n\r\nhalf"))
		conn.NetConn().Close()
	})
	response := must(clientWith(t, NewTransport(Options{})).Get("https://" + address))
	_, err := io.ReadAll(response.Body)
	expectError(t, err, ErrTruncated)
}
