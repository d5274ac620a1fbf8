// Package nativelock runs work under one of leasehold's native locks.
package nativelock

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

var (
	ErrBusy = errors.New("the wait for the lock ran out")
	ErrLost = errors.New("the lock was lost")
)

// With calls work with the fencing token, and a context that ends if the lock is lost.
func With(ctx context.Context, client *redis.Client, name string, wait, lease time.Duration,
	work func(context.Context, int64) error) error {
	owner := rand.Text()
	// Work that was cancelled needs the lock until it returns.
	holding, finish := context.WithCancel(context.WithoutCancel(ctx))
	defer finish()
	// Even an acquire that failed may have been granted.
	defer client.Do(holding, "LOCK.RELEASE", name, owner)
	token, sent, err := acquire(ctx, *client.Options(), name, owner, wait, lease)
	if err != nil {
		return err
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	expiry := time.AfterFunc(lease*9/10-time.Since(sent), func() { cancel(ErrLost) })
	defer expiry.Stop()
	renew := func() {
		sent := time.Now()
		held, err := client.Do(holding, "LOCK.RENEW", lease.Milliseconds(), name, owner).BoolSlice()
		if err == nil && held[0] {
			expiry.Reset(lease*9/10 - time.Since(sent))
		} else if err == nil {
			cancel(ErrLost)
		}
	}
	go func() {
		for sleep(holding, lease/10) {
			renew()
		}
	}()
	err = work(ctx, token)
	renew()
	if errors.Is(context.Cause(ctx), ErrLost) {
		return errors.Join(ErrLost, err)
	}
	return err
}

func acquire(ctx context.Context, options redis.Options, name, owner string,
	wait, lease time.Duration) (int64, time.Time, error) {
	deadline := time.Now().Add(wait)
	// Each attempt gets a new client, with no retries (-1), no idle connections and its own push processor.
	options.MaxRetries, options.MinIdleConns, options.PushNotificationProcessor = -1, 0, nil
	for {
		sent := time.Now()
		left := max(0, deadline.Sub(sent))
		options.ReadTimeout = left + 5*time.Second
		connection := redis.NewClient(new(options))
		stop := context.AfterFunc(ctx, func() { connection.Close() })
		token, err := connection.Do(ctx, "LOCK.ACQUIRE", name, owner,
			"LEASE", lease.Milliseconds(), "WAIT", left.Milliseconds(), "FENCED").Int64()
		stop()
		connection.Close()
		_, refused := errors.AsType[redis.Error](err)
		switch {
		case err == nil:
			if time.Since(sent) < lease/3 { // After a longer wait, asking again restarts the lease.
				return token, sent, nil
			}
		case errors.Is(err, redis.Nil):
			return 0, sent, ErrBusy
		case refused || time.Now().After(deadline) || !sleep(ctx, 200*time.Millisecond):
			return 0, sent, errors.Join(ctx.Err(), err)
		}
	}
}

// sleep returns false if the context ends first.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}
