package lease_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/testing/eventually"
)

// smallAccount is an account of 2 MiB, with a stream that can fill it.
type smallAccount struct {
	t   *testing.T
	url string // for workers
	js  jetstream.JetStream
}

// newSmallAccount starts a server whose workers may not publish on one subject.
func newSmallAccount(t *testing.T, denied string) smallAccount {
	if testing.Short() {
		t.Skip("slow")
	}
	t.Parallel()
	file := filepath.Join(t.TempDir(), "server.conf")
	must(t, os.WriteFile(file, fmt.Appendf(nil, `no_auth_user: worker
		accounts {A {jetstream {max_file: 2MB}, users: [{user: admin, password: a}, {user: worker, password: w, permissions: {publish: {deny: %q}}}]}}`, denied), 0o600))
	opts, err := server.ProcessConfigFile(file)
	must(t, err)
	a := smallAccount{t: t, url: run(t, opts).ClientURL()}
	admin, err := nats.Connect(a.url, nats.UserInfo("admin", "a"))
	must(t, err)
	t.Cleanup(admin.Close)
	a.js, err = jetstream.New(admin, jetstream.WithDefaultTimeout(eventually.Timeout))
	must(t, err)
	_, err = a.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "THEIRS", Subjects: []string{"theirs"}})
	must(t, err)
	return a
}

func (a smallAccount) fill(ctx context.Context) {
	for size := 256 << 10; size > 0; size /= 8 {
		for err := error(nil); err == nil; {
			_, err = a.js.Publish(ctx, "theirs", make([]byte, size))
		}
	}
}

// keepFull takes whatever room is made, until the test ends.
func (a smallAccount) keepFull() {
	var filling sync.WaitGroup
	filling.Go(func() {
		for range time.Tick(50 * time.Millisecond) {
			if a.fill(a.t.Context()); a.t.Context().Err() != nil {
				return
			}
		}
	})
	a.t.Cleanup(filling.Wait)
}

// joinPadded returns a worker once it has written the table after the padding.
func (a smallAccount) joinPadded(duration time.Duration) worker {
	w := join(a.t, a.url, duration, 4)
	eventually.True(a.t, "the bucket has its padding", func() bool { state := w.stream().State; return state.Msgs == 9 && state.LastSeq > 9 })
	return w
}

// awaitHold returns once the worker trusts its leases of one second although the table has not been written for longer than they last.
func (w worker) awaitHold() {
	eventually.True(w.t, "the leases outlast the last write", func() bool {
		info := w.stream()
		return info.TimeStamp.Sub(info.State.LastTime) > time.Second*3/2 && w.Confirmed()
	})
}

func TestAStandbyTakesOverInAFullAccount(t *testing.T) {
	a := newSmallAccount(t, "nothing")
	owner := a.joinPadded(short)
	a.fill(t.Context())
	standby := join(t, a.url, short, 4)
	owner.die()
	standby.await(0, 1, 2, 3)
}

func TestAPlannedRestartWorksInAnAccountThatStaysFull(t *testing.T) {
	a := newSmallAccount(t, "nothing")
	owner := a.joinPadded(time.Second)
	a.keepFull()
	owner.awaitHold()
	owner.Close()
	next := join(t, a.url, time.Second, 4)
	next.await(0, 1, 2, 3)
	next.awaitHold()
}

func TestAnOwnerGoesOnInAFullAccountWithoutPurging(t *testing.T) {
	a := newSmallAccount(t, "$JS.API.STREAM.PURGE.>")
	owner := a.joinPadded(time.Second)
	a.keepFull()
	owner.awaitHold()
	if refused, latest := owner.conn.Refused(); refused > 0 {
		t.Errorf("a refusal was counted: %v", latest)
	}
}

func TestAnotherVersionDoesNotReplaceAnOwnerThatCannotWrite(t *testing.T) {
	a := newSmallAccount(t, "nothing")
	owner := a.joinPadded(time.Second)
	a.keepFull()
	owner.awaitHold()
	if other := launch(t, optionsFor(t, a.url, time.Second, 4, "20")); other.outcome() == nil {
		t.Errorf("another version has taken %v", other.indexes())
	}
	owner.await(0, 1, 2, 3)
}
