package conformance

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"
)

// The library's default lease, which it renews by itself.
const rueidisLease = 5 * time.Second

// TestRueidislock covers a lock whose waiters never poll: only a tracking invalidation wakes them.
func TestRueidislock(t *testing.T) {
	server := connectAll(t)[0]
	newLocker := func(t *testing.T) rueidislock.Locker {
		address := []string{server.Options().Addr}
		locker, err := rueidislock.NewLocker(rueidislock.LockerOption{
			ClientOption: rueidis.ClientOption{InitAddress: address},
		})
		must(t, err)
		t.Cleanup(locker.Close)
		return locker
	}
	// The library gives each request 20 ms, so on a busy machine an attempt at a free lock can fail.
	take := func(t *testing.T, name string) (held context.Context, release context.CancelFunc) {
		locker := newLocker(t)
		eventually(t, "the lock is taken", func() bool {
			var err error
			held, release, err = locker.TryWithContext(t.Context(), name)
			return err == nil
		})
		return held, release
	}
	await := func(t *testing.T, locker rueidislock.Locker, name string, limit time.Duration) (func(), error) {
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		t.Cleanup(cancel)
		_, release, err := locker.WithContext(ctx, name)
		return release, err
	}
	// By default the library keeps each lock in three keys.
	keys := func(name string) (keys []string) {
		for index := range 3 {
			keys = append(keys, fmt.Sprintf("rueidislock:%d:%s", index, name))
		}
		return keys
	}

	// Load the scripts first. A waiter whose first request timed out before its script was loaded would
	// track no key, so nothing would wake it.
	_, release := take(t, "load the scripts")
	release()

	promise(t, "a renewed lock outlasts its lease and its release wakes the waiter", func(t *testing.T, name string) {
		held, release := take(t, name)
		waiter, woken := newLocker(t), make(chan error, 1)
		go func() {
			release, err := await(t, waiter, name, patience)
			if err == nil {
				release()
			}
			woken <- err
		}()
		select {
		case err := <-woken:
			t.Fatal("the waiter returned while the lock was held:", err)
		case <-held.Done():
			t.Fatal("the holder lost the lock")
		case <-time.After(rueidisLease + time.Second):
		}
		release()
		must(t, <-woken)
	})

	promise(t, "the expiry of a dead holder's keys wakes the waiter", func(t *testing.T, name string) {
		start := time.Now()
		for _, key := range keys(name) {
			must(t, server.Set(t.Context(), key, "dead holder", short).Err())
		}
		release, err := await(t, newLocker(t), name, patience)
		must(t, err)
		tookAtLeast(t, short, start)
		release()
	})

	promise(t, "a holder is told when its keys are taken", func(t *testing.T, name string) {
		held, release := take(t, name)
		defer release()
		for _, key := range keys(name) {
			must(t, server.Set(t.Context(), key, "usurper", long).Err())
		}
		eventually(t, "the holder is told", func() bool { return held.Err() != nil })
	})

	promise(t, "contenders never overlap", func(t *testing.T, name string) {
		contend(t, func() func() {
			release, err := await(t, newLocker(t), name, patience)
			must(t, err)
			return release
		})
	})
}
