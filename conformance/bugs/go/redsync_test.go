package bugs

import (
	"context"
	"testing"
	"time"

	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
)

// mutex has redsync's default lease of 8 seconds. A timeout factor of 1 lets a request take as long as the
// lease, so that none times out on a busy machine.
func (app application) mutex() *redsync.Mutex {
	return redsync.New(goredis.NewPool(app.client)).NewMutex("settlement", redsync.WithTimeoutFactor(1))
}

// unlock releases the mutex, and fails the test unless the outcome is the expected one.
func (app application) unlock(ctx context.Context, mutex *redsync.Mutex, shouldSucceed bool) {
	app.Helper()
	if released, err := mutex.UnlockContext(ctx); released != shouldSucceed {
		app.Fatalf("released: %v, error: %v", released, err)
	}
}

func TestRedsync(t *testing.T) {
	run(t, []bug{{
		name:     "a long job never extends the default lease",
		findings: []string{"expired-while-held"},
		program: func(app application, fixed bool) {
			mutex := app.mutex()
			app.must(mutex.Lock())
			for range 4 {
				app.work(3 * time.Second)
				if fixed {
					_, err := mutex.Extend()
					app.must(err)
				}
			}
			app.unlock(app.Context(), mutex, fixed)
		},
	}, {
		name:     "a refused worker deletes the lock as stale",
		findings: []string{"foreign-release"},
		program: func(app application, fixed bool) {
			mutex := app.mutex()
			app.must(mutex.Lock())
			if err := app.mutex().TryLock(); err != nil && !fixed {
				app.must(app.client.Del(app.Context(), mutex.Name()).Err())
			}
			app.unlock(app.Context(), mutex, fixed)
		},
	}, {
		name:     "a failover comes before the replica has the lock",
		findings: []string{"two-holders"},
		program: func(app application, fixed bool) {
			first, second := app.mutex(), app.mutex()
			app.must(first.Lock())
			if fixed {
				app.sandbox("SANDBOX.CHECKPOINT")
			}
			app.sandbox("SANDBOX.FAILOVER")
			if second.TryLock() == nil {
				app.unlock(app.Context(), second, true)
			}
			app.unlock(app.Context(), first, fixed)
		},
	}, {
		// The release never leaves the process, so the sandbox sees only a lease that is left to run out.
		name: "the unlock uses the request's cancelled context",
		hint: "still-held",
		program: func(app application, fixed bool) {
			request, cancel := context.WithCancel(app.Context())
			mutex := app.mutex()
			app.must(mutex.LockContext(request))
			cancel()
			if fixed {
				request = context.WithoutCancel(request)
			}
			app.unlock(request, mutex, fixed)
		},
	}})
}
