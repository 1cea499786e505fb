package tlssep

// #include <tlssep.h>
import "C"

import (
	"crypto"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"io"
	"runtime"
	"strings"
	"sync"
	"time"
	"unsafe"
)

// Certificate gives a server's identity for crypto/tls, whose key stays in the decorator. The
// policy must grant it with "signing = true". The name "" is the default identity.
//
// It signs for at most a day after the identity is renewed. A server that runs for longer than
// that uses [GetCertificate].
func Certificate(identity string) (tls.Certificate, error) {
	return openKey(identity, 0)
}

// ClientCertificate is like [Certificate], for a client's identity.
func ClientCertificate(identity string) (tls.Certificate, error) {
	return openKey(identity, C.TLSSEP_KEY_CLIENT)
}

// How long GetCertificate keeps a certificate before it looks for a renewal.
var renewalCheck = time.Minute

// GetCertificate gives a function for [tls.Config.GetCertificate] that follows the renewals of an
// identity within a minute.
func GetCertificate(identity string) func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	var lock sync.Mutex
	var current *tls.Certificate
	var opened time.Time
	return func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		lock.Lock()
		defer lock.Unlock()
		if current == nil || time.Since(opened) > renewalCheck {
			fresh, err := Certificate(identity)
			if err != nil {
				return nil, err
			}
			current = &fresh
			opened = time.Now()
		}
		return current, nil
	}
}

// A signer is a [crypto.MessageSigner]. The garbage collector closes its key.
type signer struct {
	key    *C.tlssep_key_t
	public crypto.PublicKey
}

func openKey(identity string, flags C.uint) (tls.Certificate, error) {
	var texts cStrings
	defer texts.free()
	name := texts.add(identity)
	if texts.err != nil {
		return tls.Certificate{}, texts.err
	}
	key := new(C.tlssep_key_t)
	err := forKeys.use(func(context *C.tlssep_context_t) C.tlssep_status_t {
		return C.tlssep_key_open(context, name, flags, nil, key)
	})
	if err != nil {
		return tls.Certificate{}, err
	}
	private := &signer{key: key}
	runtime.AddCleanup(private, func(key *C.tlssep_key_t) { C.tlssep_key_close(key) }, key)

	var der C.tlssep_bytes_t
	err = check(func() C.tlssep_status_t { return C.tlssep_key_chain(key, &der) })
	if err != nil {
		return tls.Certificate{}, err
	}
	chain, err := x509.ParseCertificates(C.GoBytes(der.data, C.int(der.size)))
	if err != nil {
		return tls.Certificate{}, err
	}
	private.public = chain[0].PublicKey
	result := tls.Certificate{PrivateKey: private, Leaf: chain[0]}
	for _, certificate := range chain {
		result.Certificate = append(result.Certificate, certificate.Raw)
	}
	return result, nil
}

func (s *signer) Public() crypto.PublicKey { return s.public }

func (s *signer) Sign(io.Reader, []byte, crypto.SignerOpts) ([]byte, error) {
	return nil, &Error{ErrDenied, "the key signs only whole handshakes of TLS 1.2 and 1.3"}
}

// A signature holds a thread while it waits, so only this many are asked for at once.
var signing = make(chan struct{}, 16)

func (s *signer) SignMessage(_ io.Reader, message []byte, opts crypto.SignerOpts) ([]byte, error) {
	var texts cStrings
	defer texts.free()
	var digest *C.char
	if hash := opts.HashFunc(); hash != 0 {
		digest = texts.add(strings.ReplaceAll(hash.String(), "-", ""))
	}
	var flags C.uint
	if _, ok := opts.(*rsa.PSSOptions); ok {
		flags = C.TLSSEP_KEY_PSS
	}

	signing <- struct{}{}
	defer func() { <-signing }()
	signature := make([]byte, C.TLSSEP_MAX_SIGNATURE_SIZE)
	var length C.size_t
	err := check(func() C.tlssep_status_t {
		return C.tlssep_key_sign(s.key, digest, flags,
			unsafe.Pointer(unsafe.SliceData(message)), C.size_t(len(message)),
			unsafe.Pointer(&signature[0]), C.size_t(len(signature)), &length)
	})
	runtime.KeepAlive(s)
	if err != nil {
		return nil, err
	}
	return signature[:length], nil
}
