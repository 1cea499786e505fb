//go:build !cgo

package tlssep

// This does not compile, so that the compiler prints the text.
const _ int = "tlssep needs cgo: install gcc and libtlssep-dev, and set CGO_ENABLED=1"
