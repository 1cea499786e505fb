// The net/http server that bench/go.py measures.
//
// usage: benchserver tlssep|keeper|go ADDRESS SIZE CERTIFICATE KEY
package main

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"

	"tlssep.invalid/tlssep"
)

func listen(kind, address, certificatePath, keyPath string) (net.Listener, error) {
	// Without tickets, each connection has a full handshake.
	config := &tls.Config{SessionTicketsDisabled: true, CurvePreferences: []tls.CurveID{tls.X25519}}
	switch kind {
	case "tlssep":
		return tlssep.Listen("tcp", address)
	case "keeper":
		config.GetCertificate = tlssep.GetCertificate("")
	default:
		certificate, err := tls.LoadX509KeyPair(certificatePath, keyPath)
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return tls.Listen("tcp", address, config)
}

func main() {
	if len(os.Args) != 6 {
		log.Fatal("usage: benchserver tlssep|keeper|go ADDRESS SIZE CERTIFICATE KEY")
	}
	size, err := strconv.Atoi(os.Args[3])
	if err != nil {
		log.Fatal(err)
	}
	listener, err := listen(os.Args[1], os.Args[2], os.Args[4], os.Args[5])
	if err != nil {
		log.Fatal(err)
	}
	page := make([]byte, size)
	server := &http.Server{
		Handler:  http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Write(page) }),
		ErrorLog: log.New(io.Discard, "", 0), // wrk leaves in the middle of handshakes.
	}
	if os.Args[1] == "tlssep" {
		tlssep.ConfigureServer(server)
	}
	log.Fatal(server.Serve(listener))
}
