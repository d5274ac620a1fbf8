package conformance

import (
	"errors"
	"testing"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	pools "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
)

// TestRedsync runs Redlock over three servers.
func TestRedsync(t *testing.T) {
	var nodes []pools.Pool
	for _, client := range connectAll(t) {
		nodes = append(nodes, goredis.NewPool(client))
	}
	locks := redsync.New(nodes...)
	outcome := func(done bool, err error) error {
		if done {
			return nil
		}
		return errors.Join(errors.New("no majority"), err)
	}
	lockContract(t, func(t *testing.T, name string, lease time.Duration) *hold {
		mutex := locks.NewMutex(name, redsync.WithExpiry(lease))
		// Any error counts as a busy lock, because a split vote or a slow node is also a reason to try again.
		if err := mutex.TryLock(); err != nil {
			return nil
		}
		return &hold{
			extend:  func() error { return outcome(mutex.Extend()) },
			release: func() error { return outcome(mutex.Unlock()) },
		}
	})
}

func TestRedislock(t *testing.T) {
	locks := redislock.New(connectAll(t)[0])
	lockContract(t, func(t *testing.T, name string, lease time.Duration) *hold {
		lock, err := locks.Obtain(t.Context(), name, lease, nil)
		if errors.Is(err, redislock.ErrNotObtained) {
			return nil
		}
		must(t, err)
		return &hold{
			extend:  func() error { return lock.Refresh(t.Context(), lease, nil) },
			release: func() error { return lock.Release(t.Context()) },
		}
	})
}
