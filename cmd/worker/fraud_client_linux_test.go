package main

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/testing/eventually"
)

const (
	paymentsEachSecond = 1000
	// The features are exact for 128 payments of a card in a day, which takes eight minutes to reach.
	cards = 4001
	// The odd merchants' rows change between the two rates. The others keep the low one.
	merchantCount     = 100
	lowRate, highRate = 0.002, 0.05
	retryAfter        = time.Second
)

// payment is one request. Its card, merchant and amount follow from its index.
type payment struct {
	sent    time.Time // most recently
	answers []string
	// The versions of the model that ran between the first attempt and the first answer.
	oldest, newest int
}

func amountOf(card int) float64 { return float64(1 + card%200) }

// paymentClient asks the fraud example for decisions at a steady rate, while it updates the merchants.
type paymentClient struct {
	t         *testing.T
	conn      *nats.Conn
	merchants jetstream.KeyValue
	retries   bool
	senders   sync.WaitGroup
	done      chan struct{}

	mu         sync.Mutex
	models     []booster // every version that has been saved
	live       int       // every partition runs this version or a later one
	payments   []payment
	unanswered int // the index of the first that has no answer
	closing    bool
	errors     []string
}

func newPaymentClient(t *testing.T, conn *nats.Conn, merchants jetstream.KeyValue, model booster) *paymentClient {
	c := &paymentClient{t: t, conn: conn, merchants: merchants, models: []booster{model}, done: make(chan struct{})}
	for merchant := range merchantCount {
		must(t, c.put(merchant, lowRate))
	}
	_, err := conn.Subscribe("answers.*", c.receive)
	must(t, err)
	t.Cleanup(func() {
		close(c.done)
		c.senders.Wait()
	})
	return c
}

func (c *paymentClient) put(merchant int, rate float64) error {
	_, err := c.merchants.PutString(c.t.Context(), fmt.Sprint("m", merchant), fmt.Sprintf(`{"dispute_rate": %v}`, rate))
	return err
}

// every calls do at a steady rate until the test ends.
func (c *paymentClient) every(period time.Duration, do func() error) {
	c.senders.Go(func() {
		ticker := time.NewTicker(period)
		defer ticker.Stop()
		for {
			select {
			case <-c.done:
				return
			case <-ticker.C:
				if err := do(); err != nil && c.t.Context().Err() == nil {
					c.t.Error(err)
					return
				}
			}
		}
	})
}

// send starts the load. With retries, a request is repeated until it has an answer, and some are repeated after that too.
func (c *paymentClient) send(retries bool) {
	c.retries = retries
	began, updates := time.Now(), 0
	c.every(10*time.Millisecond, func() error {
		updates++
		return c.put((2*updates+1)%merchantCount, [...]float64{highRate, lowRate}[2*updates/merchantCount%2])
	})
	c.every(2*time.Millisecond, func() (err error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		for err == nil && !c.closing && len(c.payments) < int(time.Since(began).Seconds()*paymentsEachSecond) {
			c.payments = append(c.payments, payment{oldest: c.live})
			err = c.request(len(c.payments) - 1)
			if earlier := len(c.payments) - 2000; err == nil && retries && earlier >= 0 && earlier%10 == 0 {
				err = c.request(earlier)
			}
		}
		for i := c.unanswered; err == nil && retries && i < len(c.payments); i++ {
			if p := &c.payments[i]; p.answers == nil && time.Since(p.sent) > retryAfter {
				err = c.request(i)
			}
		}
		return err
	})
}

func (c *paymentClient) request(i int) error {
	c.payments[i].sent = time.Now()
	m := &nats.Msg{Subject: fmt.Sprint("payments.c", i%cards), Reply: fmt.Sprint("answers.", i)}
	m.Data = fmt.Appendf(nil, `{"id": %d, "at": %d, "merchant": "m%d", "amount": %v}`, i, time.Now().UnixMilli(), i%merchantCount, amountOf(i%cards))
	if c.retries {
		m.Header = nats.Header{nats.MsgIdHdr: {strconv.Itoa(i)}}
	}
	return c.conn.PublishMsg(m)
}

func (c *paymentClient) receive(m *nats.Msg) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(m.Data) == 0 {
		if noResponder := m.Header.Get("Status") == "503"; !noResponder || !c.retries {
			c.errors = append(c.errors, fmt.Sprint(m.Subject, m.Header))
		}
		return
	}
	i, _ := strconv.Atoi(strings.TrimPrefix(m.Subject, "answers."))
	p := &c.payments[i]
	if p.answers = append(p.answers, string(m.Data)); len(p.answers) == 1 {
		p.newest = len(c.models) - 1
	}
	for c.unanswered < len(c.payments) && c.payments[c.unanswered].answers != nil {
		c.unanswered++
	}
}

// nextModel returns a new version, which may give answers from now on.
func (c *paymentClient) nextModel() booster {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.models = append(c.models, c.models[0].variant(len(c.models)))
	return c.models[len(c.models)-1]
}

// modelIsLive says that only the latest version may answer further requests, and waits until it has answered some.
func (c *paymentClient) modelIsLive() {
	c.t.Helper()
	c.mu.Lock()
	c.live = len(c.models) - 1
	c.mu.Unlock()
	c.awaitFreshAnswers()
}

// awaitFreshAnswers returns once all requests so far, and some more, have an answer.
func (c *paymentClient) awaitFreshAnswers() {
	c.t.Helper()
	c.mu.Lock()
	count := len(c.payments) + 100
	c.mu.Unlock()
	c.awaitAnswers(count)
}

func (c *paymentClient) awaitAnswers(count int) {
	c.t.Helper()
	eventually.True(c.t, fmt.Sprint("the first ", count, " requests have answers"), func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		if len(c.errors) > 0 {
			c.t.Fatalf("%d requests failed, first %s", len(c.errors), c.errors[0])
		}
		return c.unanswered >= count
	})
}

// check ends the load with one more payment of every card, whose total would show an earlier one that counted twice.
// Then it checks every answer.
func (c *paymentClient) check() {
	t := c.t
	c.mu.Lock()
	c.closing = true
	count := len(c.payments)
	c.mu.Unlock()
	c.awaitAnswers(count)

	c.mu.Lock()
	for range cards {
		c.payments = append(c.payments, payment{oldest: c.live})
		if err := c.request(len(c.payments) - 1); err != nil {
			t.Error(err)
		}
	}
	c.mu.Unlock()
	c.awaitAnswers(count + cards)

	c.mu.Lock()
	defer c.mu.Unlock()
	var places [cards][]int // of each card's payments, in the order in which they were handled
	var fromUpdates, repeated int
	for i, p := range c.payments {
		if len(p.answers) > 1 {
			repeated++
		}
		if len(p.answers) > 1 && !c.retries || len(slices.Compact(p.answers)) > 1 {
			t.Fatalf("payment %d has the answers %q", i, p.answers)
		}
		place, rates := c.explain(i)
		if len(rates) == 0 {
			t.Fatalf("payment %d has the answer %s, which is from none of the versions %d to %d", i, p.answers[0], p.oldest, p.newest)
		}
		if !slices.Contains(rates, lowRate) {
			fromUpdates++
		}
		places[i%cards] = append(places[i%cards], place)
	}
	for card, got := range places {
		if c.retries { // a retry may come after a later payment
			slices.Sort(got)
		}
		for want, place := range got {
			if place != want {
				t.Fatalf("the totals of card %d count %v earlier payments", card, got)
			}
		}
	}
	if fromUpdates == 0 || c.retries && repeated == 0 {
		t.Errorf("%d answers show an update of their merchant, and %d were repeated", fromUpdates, repeated)
	}
	t.Logf("%d payments, %d answered again, %d versions", len(c.payments), repeated, len(c.models))
}

// explain returns how many earlier payments an answer's total counts, and the merchant's rates that give its risk under a version that ran.
func (c *paymentClient) explain(i int) (earlier int, rates []float64) {
	var answer struct {
		ID          int
		Risk, Total float64
	}
	p, amount := c.payments[i], amountOf(i%cards)
	must(c.t, json.Unmarshal([]byte(p.answers[0]), &answer))
	earlier = int(answer.Total/amount) - 1
	if answer.ID != i || answer.Total != float64(earlier+1)*amount {
		c.t.Fatalf("payment %d of %v has the answer %s", i, amount, p.answers[0])
	}
	versusMean := 1.0
	if earlier == 0 {
		versusMean = math.NaN()
	}
	for _, rate := range []float64{lowRate, highRate}[:1+i%2] {
		if slices.ContainsFunc(c.models[p.oldest:p.newest+1], func(model booster) bool {
			return math.Abs(model.margin(amount, float64(earlier), float64(earlier)*amount, versusMean, rate)-logit(answer.Risk)) < 0.005
		}) {
			rates = append(rates, rate)
		}
	}
	return earlier, rates
}
