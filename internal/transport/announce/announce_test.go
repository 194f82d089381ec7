package announce

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

func TestTheLatestOfEachTopicGoesOnceAPeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got []string
		start := time.Now()
		c := New(8, func(_ context.Context, a transport.Announcement) error {
			if since := time.Since(start); since != time.Second {
				got = append(got, fmt.Sprint(since, " ", a.Topic, " ", int64(a.Highest)))
				return nil
			}
			return errors.New("an outage")
		})
		go c.Run(t.Context())
		add := func(at time.Duration, topic string, highest ring.Time) {
			time.Sleep(time.Until(start.Add(at)))
			c.Add(transport.Announcement{Topic: topic, Highest: highest})
			synctest.Wait()
		}
		add(0, "a", 1)
		add(time.Millisecond, "a", 2)
		add(time.Millisecond, "b", 1)
		add(time.Millisecond, "a", 3)
		add(500*time.Millisecond, "a", 3)
		add(time.Second, "a", 4)
		add(2*time.Second, "a", 5)
		add(2*time.Second, "a", 6)
		if err := c.Flush(t.Context()); err != nil {
			t.Fatal(err)
		}
		if want := []string{"0s a 1", "16ms a 3", "16ms b 1", "500ms a 3", "1.016s a 4", "2s a 5", "2s a 6"}; !slices.Equal(got, want) {
			t.Errorf("published %q, want %q", got, want)
		}
	})
}
