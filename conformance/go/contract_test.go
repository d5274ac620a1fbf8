// Package conformance runs the Go lock libraries against the servers in REDIS_URLS.
//
// A lease is either long, which no test outlives, or short, which a test waits out, so a busy machine
// changes no outcome.
package conformance

import (
	"crypto/rand"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	short    = 2 * time.Second
	patience = 45 * time.Second
	long     = 10 * time.Minute
)

// hold is a lock that has been taken.
type hold struct {
	extend  func() error
	release func() error
}

// acquirer makes one attempt, and returns nil if the lock is busy.
type acquirer func(t *testing.T, name string, lease time.Duration) *hold

// connectAll returns a go-redis client for each server.
func connectAll(t *testing.T) (clients []*redis.Client) {
	for url := range strings.SplitSeq(os.Getenv("REDIS_URLS"), ",") {
		options, err := redis.ParseURL(url)
		must(t, err)
		client := redis.NewClient(options)
		t.Cleanup(func() { must(t, client.Close()) })
		clients = append(clients, client)
	}
	return clients
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for start := time.Now(); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Since(start) > patience {
			t.Fatal("gave up waiting until", what)
		}
	}
}

// promise runs a parallel subtest, with a lock name of its own.
func promise(t *testing.T, title string, test func(t *testing.T, name string)) {
	t.Run(title, func(t *testing.T) {
		t.Parallel()
		test(t, rand.Text())
	})
}

func tookAtLeast(t *testing.T, least time.Duration, since time.Time) {
	t.Helper()
	if took := time.Since(since); took < least-20*time.Millisecond {
		t.Fatalf("took %v, expected at least %v", took, least)
	}
}

// contend has three goroutines take a lock in turn, and fails if two are ever inside.
func contend(t *testing.T, take func() (release func())) {
	var inside atomic.Int32
	var contenders sync.WaitGroup
	for range 3 {
		contenders.Go(func() {
			for range 5 {
				release := take()
				if inside.Add(1) != 1 {
					t.Error("two holders at once")
				}
				time.Sleep(2 * time.Millisecond)
				inside.Add(-1)
				release()
			}
		})
	}
	contenders.Wait()
}

// lockContract is what a lock with a fixed lease promises.
func lockContract(t *testing.T, acquire acquirer) {
	server := connectAll(t)[0]
	await := func(t *testing.T, name string, lease time.Duration) (held *hold) {
		eventually(t, "the lock is free", func() bool {
			held = acquire(t, name, lease)
			return held != nil
		})
		return held
	}
	mustBeBusy := func(t *testing.T, name string) {
		if acquire(t, name, long) != nil {
			t.Fatal("took a lock that is held")
		}
	}

	promise(t, "a held lock keeps others out until it is released", func(t *testing.T, name string) {
		held := await(t, name, long)
		mustBeBusy(t, name)
		must(t, held.release())
		await(t, name, long)
	})

	promise(t, "extending restores the time to live", func(t *testing.T, name string) {
		held := await(t, name, long)
		eventually(t, "the lease is cut", func() bool { return server.PExpire(t.Context(), name, 2*patience).Val() })
		must(t, held.extend())
		eventually(t, "the lease is back", func() bool { return server.PTTL(t.Context(), name).Val() > 2*patience })
	})

	promise(t, "an expired lock goes to another and cannot be released", func(t *testing.T, name string) {
		start := time.Now()
		expired := await(t, name, short)
		await(t, name, long)
		tookAtLeast(t, short, start)
		if expired.release() == nil {
			t.Fatal("released a lock that had expired")
		}
		mustBeBusy(t, name)
	})

	promise(t, "contenders never overlap", func(t *testing.T, name string) {
		contend(t, func() func() {
			held := await(t, name, long)
			return func() { must(t, held.release()) }
		})
	})
}
