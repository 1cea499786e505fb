package tlssep

// #include <tlssep.h>
import "C"

import (
	"crypto/tls"
	"crypto/x509"
	"slices"
	"sync"
	"unsafe"
)

// fact gives "" if there is no such fact, before the handshake is over, and after Close.
func (c *Conn) fact(which C.tlssep_info_t) string {
	c.lock.RLock()
	defer c.lock.RUnlock()
	if c.desc == nil || !c.established.Load() {
		return ""
	}
	var length C.size_t
	C.tlssep_info(c.desc, which, nil, 0, &length)
	buffer := make([]byte, length+1)
	status := C.tlssep_info(c.desc, which, unsafe.Pointer(&buffer[0]), length+1, nil)
	if status != C.TLSSEP_STATUS_OK {
		return ""
	}
	return string(buffer[:length])
}

// PeerName gives the peer's verified name, or "" for a client that showed no certificate.
func (c *Conn) PeerName() string { return c.fact(C.TLSSEP_INFO_PEER_NAME) }

// Protocol gives the protocol that was agreed by ALPN, or "".
func (c *Conn) Protocol() string { return c.fact(C.TLSSEP_INFO_ALPN) }

// State describes an open connection in the terms of crypto/tls. VerifiedChains stays empty, since
// the policy may trust a peer without any chain. ExportKeyingMaterial cannot be used.
//
// If it were called ConnectionState, net/http would not speak HTTP/2 on the connection.
func (c *Conn) State() tls.ConnectionState {
	state := tls.ConnectionState{
		HandshakeComplete:  c.established.Load(),
		DidResume:          c.fact(C.TLSSEP_INFO_RESUMED) == "yes",
		ServerName:         c.fact(C.TLSSEP_INFO_SERVER_NAME),
		NegotiatedProtocol: c.Protocol(),
	}
	switch c.fact(C.TLSSEP_INFO_VERSION) {
	case "TLSv1.2":
		state.Version = tls.VersionTLS12
	case "TLSv1.3":
		state.Version = tls.VersionTLS13
	}
	cipher := c.fact(C.TLSSEP_INFO_CIPHER)
	for _, suite := range suites() {
		if suite.Name == cipher {
			state.CipherSuite = suite.ID
		}
	}
	// The list stays empty if crypto/x509 cannot read one of the certificates.
	state.PeerCertificates, _ = x509.ParseCertificates([]byte(c.fact(C.TLSSEP_INFO_PEER_CHAIN)))
	return state
}

var suites = sync.OnceValue(func() []*tls.CipherSuite {
	return slices.Concat(tls.CipherSuites(), tls.InsecureCipherSuites())
})
