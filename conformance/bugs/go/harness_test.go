// Package bugs has planted lock bugs, each with its correct twin.
package bugs

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// A bug is a program for which the sandbox must report exactly these findings, listed in alphabetical order,
// and the hint if there is one. Its twin is the same program with fixed set to true, and must get neither.
type bug struct {
	name     string
	findings []string
	hint     string
	program  func(app application, fixed bool)
}

// An application has one connection to the sandbox.
type application struct {
	*testing.T
	client *redis.Client
}

func connect(t *testing.T) *redis.Client {
	options, err := redis.ParseURL(os.Getenv("REDIS_URL"))
	if err != nil {
		t.Fatal(err)
	}
	options.PoolSize = 1
	options.ReadTimeout = time.Minute
	client := redis.NewClient(options)
	t.Cleanup(func() { client.Close() })
	return client
}

func (app application) must(err error) {
	app.Helper()
	if err != nil {
		app.Fatal(err)
	}
}

// sandbox sends a command on a connection that the application does not use.
func (app application) sandbox(command ...any) any {
	reply, err := connect(app.T).Do(app.Context(), command...).Result()
	app.must(err)
	return reply
}

// work stands for slow work: the sandbox's clock advances, and background renewals keep their leases alive.
func (app application) work(duration time.Duration) {
	app.sandbox("SANDBOX.CLOCK", "ADVANCE", duration.Milliseconds(), "RENEWING")
}

func (b bug) check(t *testing.T, fixed bool) {
	app := application{t, connect(t)}
	app.sandbox("SANDBOX.RESET")
	app.sandbox("SANDBOX.CLOCK", "FREEZE")
	b.program(app, fixed)

	kinds := map[any][]string{}
	for _, item := range app.sandbox("SANDBOX.FINDINGS", "ALL").([]any) {
		entry := item.(map[any]any)
		t.Log(entry["severity"], entry["kind"], entry["text"])
		kinds[entry["severity"]] = append(kinds[entry["severity"]], entry["kind"].(string))
	}
	expected := b.findings
	if fixed {
		expected = nil
	}
	slices.Sort(kinds["finding"])
	if found := slices.Compact(kinds["finding"]); !slices.Equal(found, expected) {
		t.Errorf("the findings are %v, and should be %v", found, expected)
	}
	if b.hint != "" && slices.Contains(kinds["hint"], b.hint) == fixed {
		t.Errorf("the hints are %v, and only the bug should get %s", kinds["hint"], b.hint)
	}
}

func run(t *testing.T, bugs []bug) {
	for _, b := range bugs {
		t.Run(b.name+" (bug)", func(t *testing.T) { b.check(t, false) })
		t.Run(b.name+" (twin)", func(t *testing.T) { b.check(t, true) })
	}
}
