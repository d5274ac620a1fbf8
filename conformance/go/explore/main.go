// Command explore has single-threaded programs on redsync, redislock and go-redis, for
// python/explore/test_command.py.
//
// With no argument, it lists each case and the finding that its bug should get. With a case's name, it runs
// that case. A second argument, whatever its value, selects the fixed version.
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
)

const lease = 10 * time.Minute

var ctx = context.Background()

// An application has a bug, unless it is fixed.
type application struct {
	*redis.Client
	fixed bool
}

func (app application) mutex(name string) *redsync.Mutex {
	return redsync.New(goredis.NewPool(app.Client)).NewMutex(name, redsync.WithExpiry(lease))
}

// holding runs work with a lock, which work has to release.
func (app application) holding(name string, work func(mutex *redsync.Mutex) error) error {
	mutex := app.mutex(name)
	if err := mutex.TryLock(); err != nil {
		return err
	}
	return work(mutex)
}

func unlock(mutex *redsync.Mutex) error {
	_, err := mutex.Unlock()
	return err
}

var cases = map[string]struct {
	finding string
	program func(app application) error
}{
	"release-after-refusal": {"foreign-release", func(app application) error {
		mutex := app.mutex("door")
		defer func() {
			if unlock(mutex) != nil && !app.fixed {
				app.Del(ctx, "door")
			}
		}()
		return mutex.TryLock()
	}},
	"no-defer": {"still-held", func(app application) error {
		return app.holding("door", func(mutex *redsync.Mutex) error {
			if err := app.Incr(ctx, "visits").Err(); err != nil && !app.fixed {
				return err
			}
			return unlock(mutex)
		})
	}},
	"second-lock-refused": {"still-held", func(app application) error {
		return app.holding("account:1", func(source *redsync.Mutex) error {
			target := app.mutex("account:2")
			if err := target.TryLock(); err != nil && !app.fixed {
				return err
			}
			defer source.Unlock()
			return unlock(target)
		})
	}},
	"blind-del": {"foreign-release", func(app application) error {
		return app.holding("order:"+rand.Text(), func(mutex *redsync.Mutex) error {
			if app.fixed {
				return unlock(mutex)
			}
			return app.Del(ctx, mutex.Name()).Err()
		})
	}},
	"get-then-del": {"foreign-release", func(app application) error {
		return app.holding("door", func(mutex *redsync.Mutex) error {
			if app.Get(ctx, "door").Val() != mutex.Value() || app.fixed {
				return unlock(mutex)
			}
			return app.Del(ctx, "door").Err()
		})
	}},
	"blind-pexpire": {"foreign-renewal", func(app application) error {
		return app.holding("door", func(mutex *redsync.Mutex) error {
			defer mutex.Unlock()
			if app.fixed {
				_, err := mutex.Extend()
				return err
			}
			return app.PExpire(ctx, "door", lease).Err()
		})
	}},
	"setnx-then-expire": {"no-ttl", func(app application) error {
		token, ttl := rand.Text(), time.Duration(0)
		if app.fixed {
			ttl = lease
		}
		if taken, err := app.SetNX(ctx, "lock:door", token, ttl).Result(); !taken {
			return err
		}
		if !app.fixed {
			app.Expire(ctx, "lock:door", lease)
		}
		return app.Do(ctx, "DELEX", "lock:door", "IFEQ", token).Err()
	}},
	"redsync-as-documented": {"none", func(app application) error {
		mutex := app.mutex("door")
		if err := mutex.Lock(); err != nil {
			return err
		}
		defer mutex.Unlock()
		return app.Incr(ctx, "visits").Err()
	}},
	"redislock-as-documented": {"none", func(app application) error {
		retry := &redislock.Options{RetryStrategy: redislock.LinearBackoff(50 * time.Millisecond)}
		lock, err := redislock.New(app.Client).Obtain(ctx, "door", lease, retry)
		if err != nil {
			return err
		}
		defer lock.Release(ctx)
		if _, err := lock.TTL(ctx); err != nil {
			return err
		}
		if err := lock.Refresh(ctx, lease, nil); err != nil {
			return err
		}
		return app.Incr(ctx, "visits").Err()
	}},
}

func main() {
	if len(os.Args) == 1 {
		for _, name := range slices.Sorted(maps.Keys(cases)) {
			fmt.Println(name, cases[name].finding)
		}
		return
	}
	options, err := redis.ParseURL(os.Getenv("REDIS_URL"))
	if err == nil {
		err = cases[os.Args[1]].program(application{redis.NewClient(options), len(os.Args) > 2})
	}
	if err != nil {
		log.Fatal(err)
	}
}
