package shop

import (
	"testing"
	"time"

	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
)

// work holds a lock with a one-minute lease while the sandbox's clock advances by duration.
func work(t *testing.T, duration time.Duration) {
	t.Parallel()
	client := sandbox(t)
	mutex := redsync.New(goredis.NewPool(client)).NewMutex("report", redsync.WithExpiry(time.Minute))
	if err := mutex.Lock(); err != nil {
		t.Fatal(err)
	}
	defer mutex.Unlock()
	client.Do(t.Context(), "SANDBOX.CLOCK", "ADVANCE", duration.Milliseconds())
}

func TestQuickWork(t *testing.T) { work(t, time.Second) }

func TestBugExpiredWhileHeld(t *testing.T) { work(t, time.Hour) }
