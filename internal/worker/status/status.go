// Package status serves a worker's status page: some embedded files, and the snapshot that they poll.
//
// The page shows untrusted text, such as dead letters. Its script only ever makes text nodes of that, and its
// policy has the browser refuse anything else: markup from strings, inline script, and every other origin.
package status

import (
	"embed"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/worker/control"
)

//go:embed assets
var assets embed.FS

const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// mediaTypes are stated, since package mime would take them from the system, where .js may be text/plain.
var mediaTypes = map[string]string{
	".html": "text/html; charset=utf-8", ".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".svg": "image/svg+xml",
}

// Mount adds the page at /, and what it needs under /status/.
func Mount(mux *http.ServeMux, snapshot func() Snapshot) {
	mux.Handle("GET /{$}", withPolicy(func(w http.ResponseWriter, r *http.Request) { serveAsset(w, r, "page.html") }))
	mux.Handle("GET /status/{name}", withPolicy(func(w http.ResponseWriter, r *http.Request) { serveAsset(w, r, r.PathValue("name")) }))
	mux.Handle("GET /status/snapshot", withPolicy(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(snapshot()) // fails only if the client has gone
	}))
}

func serveAsset(w http.ResponseWriter, r *http.Request, name string) {
	content, err := assets.ReadFile("assets/" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", mediaTypes[path.Ext(name)])
	_, _ = w.Write(content) // fails only if the client has gone
}

func withPolicy(serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", policy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		if isDNSRebinding(r) {
			http.Error(w, "on loopback, the status page answers only to localhost or an IP address; open it by one of those", http.StatusForbidden)
			return
		}
		serve(w, r)
	}
}

// isDNSRebinding reports whether a request reached loopback under a name that anyone could point there.
// The site of that name could otherwise read dead letters through the operator's browser.
func isDNSRebinding(r *http.Request) bool {
	local, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	host := strings.ToLower((&url.URL{Host: r.Host}).Hostname())
	_, notAnAddress := netip.ParseAddr(host)
	return local != nil && local.IP.IsLoopback() && notAnAddress != nil && !strings.HasSuffix("."+host, ".localhost")
}

// Snapshot is what the page shows of one worker at one moment. Its counts are totals
// over the partitions that run there; the page makes rates and percentiles of their changes.
type Snapshot struct {
	Pipeline string       `json:"pipeline"`
	Worker   string       `json:"worker"`
	State    string       `json:"state"` // the word that /ready gives
	Durable  bool         `json:"durable"`
	Uptime   float64      `json:"uptime"` // all times are in seconds
	Topics   []Topic      `json:"topics"`
	Kernels  []Kernel     `json:"kernels"` // a publisher stands before its subscribers, except over feedback
	Stages   []Stage      `json:"stages"`
	Devices  []Device     `json:"devices"`
	Dead     []DeadLetter `json:"dead"` // the latest first

	DroppedUnknown bool `json:"dropped_unknown"` // more may have been lost than the stages have counted
	PayloadsHidden bool `json:"payloads_hidden"` // dead letters have no payload, and their reasons no values
}

// Topic is a node of the graph, with the rings that carry it.
type Topic struct {
	Name    string   `json:"name"`
	Subject string   `json:"subject"`
	From    []string `json:"from"` // kernels
	To      []string `json:"to"`

	Records  uint64 `json:"records"`
	Depth    int    `json:"depth"`    // of its fullest ring
	Capacity int    `json:"capacity"` // of that ring; 0 if none is on this worker
}

// Kernel is a node of the graph.
type Kernel struct {
	Name  string `json:"name"`
	Use   string `json:"use"`
	Stage string `json:"stage"`

	Copies  int     `json:"copies"` // that run on this worker
	Handled uint64  `json:"handled"`
	Keys    int     `json:"keys"`
	Busy    float64 `json:"busy"`
}

// Stage is a stage that the worker may run.
type Stage struct {
	Name       string `json:"name"`
	Backend    string `json:"backend"`
	Mode       string `json:"mode"`
	Partitions int    `json:"partitions"`
	Owned      []int  `json:"owned"`

	stats.Counters
	Restarts       uint64 `json:"restarts"`
	Waiting        uint64 `json:"waiting"`         // messages that the stage has yet to read
	WaitingUnknown bool   `json:"waiting_unknown"` // more may wait in a stream that cannot be read

	Bounds  []float64 `json:"bounds"`  // the upper ends of the latency's buckets
	Latency []uint64  `json:"latency"` // the count in each, and then the count beyond

	Time *control.Time `json:"time,omitempty"` // of its partitions together, if it sorts by time and some run here
}

// Device is a processor that kernels run on.
type Device struct {
	Name    string   `json:"name"`
	Status  string   `json:"status"`
	Reasons []string `json:"reasons"`
	Sensors []Sensor `json:"sensors"` // only those that it has
}

// Sensor is one reading, in words.
type Sensor struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// DeadLetter is a record that failed. All of its text is untrusted.
type DeadLetter struct {
	Time    time.Time `json:"time"`
	Stage   string    `json:"stage"`
	Subject Text      `json:"subject"`
	Reason  Text      `json:"reason"`
	Payload Text      `json:"payload"`
}

// maxTextBytes bounds what is shown of one Text.
const maxTextBytes = 500

// Text is any bytes. It is shown cut to size, with escapes for what is invisible or would reorder its neighbours.
type Text string

// MarshalText gives the text as it is shown.
func (t Text) MarshalText() ([]byte, error) {
	var shown strings.Builder
	for at := 0; at < len(t); {
		r, size := utf8.DecodeRuneInString(string(t[at:]))
		switch {
		case at+size > maxTextBytes:
			return []byte(shown.String() + "…"), nil
		case size == 1 && (r == utf8.RuneError || !unicode.IsPrint(r)):
			fmt.Fprintf(&shown, `\x%02x`, t[at])
		case !unicode.IsPrint(r):
			fmt.Fprintf(&shown, `\u{%x}`, r)
		default:
			shown.WriteRune(r)
		}
		at += size
	}
	return []byte(shown.String()), nil
}
