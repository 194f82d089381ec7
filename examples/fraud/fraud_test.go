package fraud

import (
	"encoding/csv"
	"fmt"
	"log"
	"math"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/ringbustest"
	"github.com/ringbus/ringbus/ringkernel"
)

// TestMain compiles the kernels in, so that these tests need no C++ compiler.
func TestMain(m *testing.M) {
	for name, handler := range map[string]ringkernel.Handler{
		"features": ringkernel.Stateful((*Features).OnPayment),
		"decide":   ringkernel.Stateless((*Decide).OnScore),
	} {
		source, err := os.ReadFile(name + ".go")
		if err == nil {
			err = ringkernel.Register(name, name+".go", source, handler)
		}
		if err != nil {
			log.Fatal(err)
		}
	}
	m.Run()
}

func start(t *testing.T) *ringbustest.Pipeline {
	return ringbustest.Options{Clock: time.Date(2026, 2, 1, 0, 0, 0, 0, time.UTC)}.Start(t, "fraud.yaml")
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// train.py computed the features for these predictions, so this also compares its features with the kernel's.
func TestRisksAreXGBoostsOwnPredictions(t *testing.T) {
	rows, err := csv.NewReader(strings.NewReader(read(t, "testdata/predictions.csv"))).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	p, declined := start(t), 0
	for _, row := range rows[1:] {
		at, card, merchant, disputeRate := row[0], row[1], row[2], row[3]
		amount, _ := strconv.ParseFloat(row[4], 64)
		want, _ := strconv.ParseFloat(row[5], 64)
		if disputeRate != "" {
			p.Publish("$KV.merchants."+merchant, fmt.Sprintf(`{"dispute_rate": %s}`, disputeRate))
		}
		p.Publish("payments."+card, fmt.Sprintf(`{"at": %s, "merchant": %q, "amount": %v}`, at, merchant, amount))
		got := ringbustest.Next[Decision](p, "decisions."+card)
		if !(math.Abs(got.Risk-want) < 1e-6) || got.Approved != (want*amount <= 20) {
			t.Errorf("%v gave %+v", row, got)
		}
		if !got.Approved {
			declined++
		}
	}
	if declined == 0 || declined > len(rows)/10 {
		t.Errorf("%d of %d payments were declined", declined, len(rows)-1)
	}
}

func TestAPaymentThatComesOutOfOrderIsStillDecided(t *testing.T) {
	p := start(t)
	p.Publish("payments.ann", `{"id": "A", "at": "2026-01-05T12:00:05Z", "amount": 12}`)
	p.Expect("decisions.ann", `{"id": "A", "approved": true}`)
	p.Publish("payments.bob", `{"id": "B", "at": "2026-01-05T12:00:00Z", "amount": 12}`)
	p.Expect("decisions.bob", `{"id": "B", "approved": true}`)
}

func TestTheREADMEShowsThisPipeline(t *testing.T) {
	block := func(language string) string {
		_, text, _ := strings.Cut(read(t, "../../README.md"), "```"+language+"\n")
		text, _, _ = strings.Cut(text, "```")
		return text
	}
	if block("go") != read(t, "features.go") {
		t.Error("the README's kernel differs from features.go")
	}
	shown, err := plan.Parse("fraud.yaml", []byte(block("yaml")), plan.Options{})
	if err != nil {
		t.Fatal(err)
	}
	tested, err := plan.Load("fraud.yaml", plan.Options{})
	if err != nil {
		t.Fatal(err)
	}
	if differences := shown.Version().Differences(tested.Version()); differences != nil {
		t.Errorf("the README's pipeline differs: %q", differences)
	}
}
