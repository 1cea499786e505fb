package tlssep

import (
	"io"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"testing"
)

// ownStatus gives a number from /proc/self/status.
func ownStatus(name string) int {
	status := string(must(os.ReadFile("/proc/self/status")))
	return must(strconv.Atoi(regexp.MustCompile(name + `:\s*(\d+)`).FindStringSubmatch(status)[1]))
}

func descriptors() int {
	return len(must(os.ReadDir("/proc/self/fd")))
}

func echo(conn *Conn) {
	defer conn.Close()
	io.CopyBuffer(conn, conn, make([]byte, 16))
}

func roundTrip(conn *Conn) {
	must(conn.Write([]byte("x")))
	must(conn.Read(make([]byte, 1)))
}

func TestThousandsOfConnectionsTakeFewThreads(t *testing.T) {
	const pairs = 1000
	listener := listen(t, Options{})
	before := ownStatus("Threads")
	var clients []*Conn
	for range pairs {
		client, server := connect(listener)
		go echo(server)
		roundTrip(client)
		clients = append(clients, closedLater(t, client))
	}
	var all sync.WaitGroup
	for _, client := range clients {
		all.Go(func() { roundTrip(client) })
	}
	all.Wait()
	added := ownStatus("Threads") - before
	t.Logf("%d connections added %d threads", 2*pairs, added)
	expect(t, added < 50+2*runtime.GOMAXPROCS(0), true)
}

// The race detector's own memory would hide a leak, so scripts/test-go runs this without it.
func TestConnectionsLeakNothing(t *testing.T) {
	const atOnce = 10
	pairs := 500
	if os.Getenv("TLSSEP_TEST_LONG") == "1" {
		pairs = 50_000
	}
	churn := func(pairs int) {
		var all sync.WaitGroup
		for range atOnce {
			listener := must(Listen("tcp", "127.0.0.1:0"))
			all.Go(func() {
				defer listener.Close()
				for range pairs / atOnce {
					client, server := connect(listener)
					must(client.Write([]byte("x")))
					must(server.Read(make([]byte, 1)))
					server.Close()
					client.Close()
				}
			})
		}
		all.Wait()
		debug.FreeOSMemory()
	}
	heap := func() int {
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}

	churn(200)
	openBefore, heapBefore, residentBefore := descriptors(), heap(), ownStatus("RssAnon")
	churn(pairs)
	heapAdded, residentAdded := heap()-heapBefore, ownStatus("RssAnon")-residentBefore
	t.Logf("%d connections added %d bytes of heap and %d KiB in all", 2*pairs, heapAdded, residentAdded)
	expect(t, descriptors() <= openBefore, true)
	expect(t, heapAdded < 64<<10, true)
	if !underRaceDetector() {
		expect(t, residentAdded < 1536, true)
	}
}

func underRaceDetector() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
