// Command publisher feeds the compose stack, at $NATS_URL, with the vibration of some made-up
// machines. It prints each change in what the pipeline says of them.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/tools/vibration"
)

// burstPeriod is about the length of a burst, so each machine is heard without a gap.
const burstPeriod = time.Second / 3

type machine struct {
	name     string
	strikeHz float64
	damage   func(age time.Duration) float64
}

// Their names hash to all four partitions.
var machines = []machine{
	{"fan", vibration.OuterRaceHz, sound},
	{"lathe", vibration.OuterRaceHz, sound},
	{"mixer", vibration.OuterRaceHz, sound},
	{"turbine", vibration.OuterRaceHz, sound},
	{"pump", vibration.OuterRaceHz, damaged},
	{"compressor", vibration.InnerRaceHz, damaged},
	{"conveyor", vibration.InnerRaceHz, wearing},
	{"mill", vibration.OuterRaceHz, wearing},
}

func sound(time.Duration) float64   { return 0 }
func damaged(time.Duration) float64 { return 2 }

// wearing is a bearing that wears out in a minute, and is then replaced.
func wearing(age time.Duration) float64 { return 2 * (age % time.Minute).Minutes() }

func main() {
	address := flag.String("http", "127.0.0.1:4281", "the `ADDRESS` of /ready")
	flag.Parse()
	if err := run(*address); err != nil {
		log.Fatal(err)
	}
}

func run(address string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// With no buffer, bursts are skipped during an outage rather than sent late.
	conn, err := nats.Connect(os.Getenv("NATS_URL"), nats.MaxReconnects(-1), nats.ReconnectBufSize(-1))
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := conn.Subscribe("condition.*", printChanges()); err != nil {
		return err
	}
	http.HandleFunc("GET /ready", func(w http.ResponseWriter, _ *http.Request) {
		if !conn.IsConnected() {
			http.Error(w, "disconnected", http.StatusServiceUnavailable)
		}
	})
	go func() { log.Fatal(http.ListenAndServe(address, nil)) }()

	noise, start := rand.New(rand.NewPCG(1, 1)), time.Now()
	for ticks := time.Tick(burstPeriod); ; {
		select {
		case <-ctx.Done():
			return nil
		case now := <-ticks:
			if err := publish(conn, noise, now.Sub(start)); err != nil && !errors.Is(err, nats.ErrReconnectBufExceeded) {
				log.Print("skipped a burst: ", err)
			}
		}
	}
}

func publish(conn *nats.Conn, noise *rand.Rand, age time.Duration) error {
	type burst struct {
		Rate    float64   `json:"rate"`
		Samples []float64 `json:"samples"`
	}
	for _, m := range machines {
		samples := vibration.Burst(noise, m.strikeHz, m.damage(age))
		for i, sample := range samples {
			samples[i] = math.Round(sample*1000) / 1000
		}
		payload, err := json.Marshal(burst{vibration.SampleHz, samples})
		if err != nil {
			return err
		}
		if err := conn.Publish("vibration."+m.name, payload); err != nil {
			return err
		}
	}
	return nil
}

func printChanges() nats.MsgHandler {
	faults := map[string]string{}
	return func(m *nats.Msg) {
		var condition struct{ Fault string }
		if err := json.Unmarshal(m.Data, &condition); err != nil {
			log.Printf("%s: %v", m.Subject, err)
		} else if faults[m.Subject] != condition.Fault {
			faults[m.Subject] = condition.Fault
			fmt.Printf("%-20s %s\n", m.Subject, m.Data)
		}
	}
}
