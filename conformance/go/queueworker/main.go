// Runs package nativelock for python/test_native_queue.py, which describes the input and output.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"leasehold/conformance/nativelock"
)

func run(client *redis.Client, task, name string, wait, lease time.Duration, finish chan struct{}) {
	err := nativelock.With(context.Background(), client, name, wait, lease, func(ctx context.Context, token int64) error {
		fmt.Println(task, "held", token)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-finish:
		}
		if task == "failing" {
			return errors.New("the work failed")
		}
		return nil
	})
	switch {
	case err == nil:
		fmt.Println(task, "done")
	case errors.Is(err, nativelock.ErrBusy):
		fmt.Println(task, "busy")
	case errors.Is(err, nativelock.ErrLost):
		fmt.Println(task, "lost")
	default:
		fmt.Println(task, "error", err)
	}
}

func main() {
	options, err := redis.ParseURL(os.Getenv("REDIS_URL"))
	if err != nil {
		log.Fatal(err)
	}
	options.ReadTimeout, options.PoolSize = time.Second, 1
	client := redis.NewClient(options)
	running := map[string]chan struct{}{}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var task, name string
		var wait, lease time.Duration
		// A line is "TASK LOCK WAIT_MS LEASE_MS", which starts a task, or "TASK" alone, which ends its work.
		if words, _ := fmt.Sscan(lines.Text(), &task, &name, &wait, &lease); words == 1 {
			close(running[task])
			continue
		}
		running[task] = make(chan struct{})
		go run(client, task, name, wait*time.Millisecond, lease*time.Millisecond, running[task])
	}
}
