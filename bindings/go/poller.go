package tlssep

// #include <stdlib.h>
// #include <tlssep.h>
import "C"

import (
	"os"
	"runtime"
	"sync"
	"syscall"
	"unsafe"
)

// All connections are in one set. One goroutine waits for it in Go's poller and wakes the others,
// so a connection takes no thread and no descriptor.
var (
	setLock sync.Mutex // held to wait on the set, and to start or close a connection
	set     = (*C.tlssep_set_t)(C.calloc(1, C.sizeof_tlssep_set_t))
	members = map[unsafe.Pointer]*Conn{} // by their set_data
)

// openSet needs the lock.
func openSet() status {
	if set.opaque != nil {
		return C.TLSSEP_STATUS_OK
	}
	result := C.tlssep_set_open(set)
	if result == C.TLSSEP_STATUS_OK {
		go poll(int(set.fd))
	}
	return result
}

// poll runs for the life of the process.
func poll(fd int) {
	syscall.SetNonblock(fd, true) // Go's poller takes no other descriptors.
	waitable, _ := os.NewFile(uintptr(fd), "tlssep set").SyscallConn()
	events := make([]C.tlssep_event_t, 256)
	err := waitable.Read(func(uintptr) bool {
		for wakeReady(events) > 0 {
			runtime.Gosched() // More events gather meanwhile, which saves a sleep.
		}
		return false // Read waits until the set is readable, and calls us again.
	})
	panic("tlssep: cannot wait for the decorator: " + err.Error())
}

func wakeReady(events []C.tlssep_event_t) int {
	setLock.Lock()
	defer setLock.Unlock()
	var count C.int
	C.tlssep_set_wait(set, &events[0], C.int(len(events)), 0, &count)
	for _, event := range events[:count] {
		conn := members[event.data]
		if event.events&C.TLSSEP_READ != 0 {
			conn.reading.wake()
		}
		if event.events&C.TLSSEP_WRITE != 0 {
			conn.writing.wake()
		}
	}
	clear(events[:count])
	return int(count)
}

// join begins the handshake. The library takes the socket, which is then set to -1.
func (c *Conn) join(context *C.tlssep_context_t, socket *int, options C.tlssep_options_t) status {
	setLock.Lock()
	defer setLock.Unlock()
	if result := openSet(); result != C.TLSSEP_STATUS_OK {
		return result
	}
	options.set = set
	options.set_data = C.malloc(C.sizeof_tlssep_desc_t)
	c.desc = (*C.tlssep_desc_t)(options.set_data)
	result := C.tlssep_start(context, C.int(*socket), &options, c.desc)
	*socket = -1
	if result == C.TLSSEP_STATUS_OK {
		members[options.set_data] = c
	} else {
		C.free(options.set_data)
	}
	return result
}

// leave closes a connection and frees desc, without waiting for the peer.
func leave(desc *C.tlssep_desc_t) error {
	setLock.Lock()
	defer setLock.Unlock()
	defer C.free(unsafe.Pointer(desc))
	delete(members, unsafe.Pointer(desc))
	return check(func() status { return C.tlssep_close(desc) })
}
