//go:build cgo

package tlssep

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"
)

// net/http acts on ALPN only for a *tls.Conn. It sees our connections as plain ones, so it is
// told to speak "unencrypted" HTTP/2 on them, which the decorator then encrypts.

var httpProtocols = []string{"h2", "http/1.1"}

// ListenAndServe serves HTTPS, with HTTP/1.1 and HTTP/2. A nil handler is [http.DefaultServeMux].
func ListenAndServe(address string, handler http.Handler) error {
	listener, err := Options{Protocols: httpProtocols}.Listen("tcp", address)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: handler}
	ConfigureServer(server)
	return server.Serve(listener)
}

type servedKey struct{}

// served is what the requests of one connection share.
type served struct {
	conn  *Conn
	state func() *tls.ConnectionState
}

// ConfigureServer prepares a server for the listeners of this package: it enables HTTP/2, and has
// Request.TLS filled in. Call it once, after setting Handler and ConnContext.
func ConfigureServer(server *http.Server) {
	if server.Protocols == nil {
		server.Protocols = new(http.Protocols)
		server.Protocols.SetHTTP1(true)
		server.Protocols.SetHTTP2(true)
	}
	if server.Protocols.HTTP2() {
		server.Protocols.SetUnencryptedHTTP2(true)
	}

	theirContext := server.ConnContext
	server.ConnContext = func(ctx context.Context, accepted net.Conn) context.Context {
		if conn, ok := accepted.(*Conn); ok {
			state := sync.OnceValue(func() *tls.ConnectionState { return new(conn.State()) })
			ctx = context.WithValue(ctx, servedKey{}, served{conn, state})
		}
		if theirContext != nil {
			return theirContext(ctx, accepted)
		}
		return ctx
	}

	handler := server.Handler
	if handler == nil {
		handler = http.DefaultServeMux
	}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if shared, ok := request.Context().Value(servedKey{}).(served); ok {
			request.TLS = shared.state()
		}
		handler.ServeHTTP(w, request)
	})
}

// ClientName gives the verified name of a request's client, or "". It needs [ConfigureServer].
func ClientName(request *http.Request) string {
	if shared, ok := request.Context().Value(servedKey{}).(served); ok {
		return shared.conn.PeerName()
	}
	return ""
}

// A Transport is an [http.RoundTripper] that speaks HTTP/2 to the servers that choose it, and
// HTTP/1.1 to the others. It uses no proxy, since net/http would do the TLS behind one itself.
type Transport struct {
	options      Options
	http1, http2 *http.Transport

	lock   sync.Mutex
	chosen map[string]*http.Transport // by the server's address
}

const maxRemembered = 4096 // servers

// spareKey is the context key of a channel that holds a connection for the request's dialer.
type spareKey struct{}

// NewTransport gives a transport whose connections have the options, but for Protocols.
func NewTransport(options Options) *Transport {
	t := &Transport{options: options, chosen: make(map[string]*http.Transport)}
	t.http1 = &http.Transport{DialTLSContext: t.dialHTTP1, IdleConnTimeout: 90 * time.Second}
	t.http2 = &http.Transport{DialTLSContext: t.dialHTTP2, IdleConnTimeout: 90 * time.Second}
	t.http2.Protocols = new(http.Protocols)
	t.http2.Protocols.SetUnencryptedHTTP2(true)
	return t
}

func (t *Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" || request.Header.Get("Upgrade") != "" {
		return t.http1.RoundTrip(request)
	}
	address := net.JoinHostPort(request.URL.Hostname(), cmp.Or(request.URL.Port(), "443"))
	t.lock.Lock()
	transport := t.chosen[address]
	t.lock.Unlock()
	if transport != nil {
		return transport.RoundTrip(request)
	}

	// The first connection shows what the server speaks, and then carries the request.
	conn, transport, err := t.negotiate(request.Context(), address)
	if err != nil {
		if request.Body != nil {
			request.Body.Close()
		}
		return nil, err
	}
	spare := make(chan net.Conn, 1)
	spare <- conn
	ctx := context.WithValue(request.Context(), spareKey{}, spare)
	response, err := transport.RoundTrip(request.WithContext(ctx))
	if unused := takeSpare(ctx); unused != nil {
		unused.Close()
	}
	return response, err
}

// CloseIdleConnections is what [http.Client.CloseIdleConnections] calls.
func (t *Transport) CloseIdleConnections() {
	t.http1.CloseIdleConnections()
	t.http2.CloseIdleConnections()
}

func takeSpare(ctx context.Context) net.Conn {
	spare, _ := ctx.Value(spareKey{}).(chan net.Conn)
	select {
	case conn := <-spare:
		return conn
	default:
		return nil
	}
}

// negotiate offers both protocols, and remembers the transport for the server's choice.
func (t *Transport) negotiate(ctx context.Context, address string) (net.Conn, *http.Transport, error) {
	options := t.options
	options.Protocols = httpProtocols
	conn, err := options.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, nil, err
	}
	transport := t.http1
	if conn.(*Conn).Protocol() == "h2" {
		transport = t.http2
	}
	t.lock.Lock()
	defer t.lock.Unlock()
	if len(t.chosen) >= maxRemembered {
		clear(t.chosen)
	}
	t.chosen[address] = transport
	return conn, transport, nil
}

func (t *Transport) dialHTTP1(ctx context.Context, network, address string) (net.Conn, error) {
	if conn := takeSpare(ctx); conn != nil {
		return conn, nil
	}
	options := t.options
	options.Protocols = []string{"http/1.1"}
	return options.DialContext(ctx, network, address)
}

func (t *Transport) dialHTTP2(ctx context.Context, _, address string) (net.Conn, error) {
	if conn := takeSpare(ctx); conn != nil {
		return conn, nil
	}
	conn, transport, err := t.negotiate(ctx, address)
	if err == nil && transport != t.http2 {
		conn.Close()
		return nil, errors.New("tlssep: " + address + " has stopped speaking HTTP/2; try again")
	}
	return conn, err
}
