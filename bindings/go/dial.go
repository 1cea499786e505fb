package tlssep

// #include <tlssep.h>
import "C"

import (
	"context"
	"net"
	"strings"
	"syscall"
	"time"
)

// Options are what a program may choose for its connections. The policy decides the rest. The
// zero value is ready for use.
type Options struct {
	Protocols []string // for ALPN, best first
	Identity  string   // the name of one of the policy's identities

	// PeerName is the name that the peer's certificate must have. A client's default is the
	// address that it dials. A server that sets it demands a client certificate.
	PeerName string

	// RequireClientCertificate makes a server admit only verified clients.
	RequireClientCertificate bool
}

// Dial connects as [net.Dial] does, and verifies the server as the host of the address. The
// connection is a [*Conn].
func Dial(network, address string) (net.Conn, error) {
	return DialContext(context.Background(), network, address)
}

// DialContext is like [Dial], but gives up connecting and the handshake when the context ends.
func DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return Options{}.DialContext(ctx, network, address)
}

// Listen listens as [net.Listen] does. It fails at once if the policy grants no identity. Accept
// gives a [*Conn] without waiting for its handshake, so a slow client holds up no other.
func Listen(network, address string) (net.Listener, error) {
	return Options{}.Listen(network, address)
}

// DialContext is the function [DialContext] with options.
func (o Options) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if o.PeerName == "" {
		o.PeerName = address
	}
	socket, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	conn, err := o.Client(socket)
	if err != nil {
		return nil, err
	}
	if err := conn.HandshakeContext(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// Listen is the function [Listen] with options.
func (o Options) Listen(network, address string) (net.Listener, error) {
	var texts cStrings
	defer texts.free()
	identity := texts.add(o.Identity)
	if texts.err != nil {
		return nil, texts.err
	}
	err := useForConnections(func(context *C.tlssep_context_t) C.tlssep_status_t {
		return C.tlssep_check_identity(context, identity)
	})
	if err != nil {
		return nil, err
	}
	inner, err := net.Listen(network, address)
	if err != nil {
		return nil, err
	}
	return &listener{inner, o}, nil
}

type listener struct {
	net.Listener
	options Options
}

func (l *listener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	conn, err := l.options.Server(socket)
	if err != nil {
		return nil, &net.OpError{Op: "accept", Net: l.Addr().Network(), Addr: l.Addr(), Err: err}
	}
	return conn, nil
}

// Client begins a handshake on a TCP or UNIX connection, and needs PeerName. The decorator takes
// the socket over, and the caller's copy is closed, on failure too.
func (o Options) Client(socket net.Conn) (*Conn, error) {
	return o.start(socket, 0)
}

// Server is like [Options.Client], for the other side.
func (o Options) Server(socket net.Conn) (*Conn, error) {
	return o.start(socket, C.TLSSEP_SERVER)
}

func (o Options) start(socket net.Conn, flags C.uint) (*Conn, error) {
	defer socket.Close()
	for _, protocol := range o.Protocols {
		if protocol == "" || strings.Contains(protocol, ",") {
			return nil, &Error{ErrInvalid, "a protocol's name is empty or has a comma"}
		}
	}
	var texts cStrings
	defer texts.free()
	options := C.tlssep_options_t{
		flags:         flags,
		expected_name: texts.add(o.PeerName),
		identity:      texts.add(o.Identity),
		alpn:          texts.add(strings.Join(o.Protocols, ",")),
	}
	if texts.err != nil {
		return nil, texts.err
	}
	if o.RequireClientCertificate && flags == C.TLSSEP_SERVER {
		options.flags |= C.TLSSEP_CLIENT_CERT
	}
	if err := startPoller(); err != nil {
		return nil, err
	}
	fd, err := descriptorOf(socket)
	if err != nil {
		return nil, err
	}
	conn := newConn(socket.LocalAddr(), socket.RemoteAddr())
	if err := join(conn, fd, &options); err != nil {
		return nil, err
	}
	conn.overdue = time.AfterFunc(handshakePatience, conn.wakeBoth)
	return conn, nil
}

// descriptorOf gives a copy of the socket's descriptor.
func descriptorOf(socket net.Conn) (int, error) {
	system, ok := socket.(syscall.Conn)
	if !ok {
		return -1, &Error{ErrInvalid, "the connection is not a socket of the system"}
	}
	raw, err := system.SyscallConn()
	if err != nil {
		return -1, err
	}
	var copied int
	var failure error
	if err := raw.Control(func(fd uintptr) { copied, failure = duplicate(fd) }); err != nil {
		return -1, err
	}
	return copied, failure
}
