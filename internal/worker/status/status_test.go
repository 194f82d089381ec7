package status_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/worker/status"
)

func TestTextShowsWhatIsInvisible(t *testing.T) {
	for text, want := range map[string]string{
		`{"température": "<b>"}`:       `{"température": "<b>"}`,
		"a\x00\r\n\x1b[2J\xff":         `a\x00\x0d\x0a\x1b[2J\xff`,
		"\ufeffgpj\u202e.exe\ufffd":    `\u{feff}gpj\u{202e}.exe` + "\ufffd",
		strings.Repeat("x", 500):       strings.Repeat("x", 500),
		strings.Repeat("x", 499) + "é": strings.Repeat("x", 499) + "…",
	} {
		if got, err := status.Text(text).MarshalText(); string(got) != want || err != nil {
			t.Errorf("%q is shown as %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestThePageIsReadOnlyAndConfined(t *testing.T) {
	mux := http.NewServeMux()
	status.Mount(mux, func() status.Snapshot { return status.Snapshot{Pipeline: "plant"} })
	server := httptest.NewServer(mux)
	defer server.Close()
	for _, c := range []struct {
		method, route, host string
		status              int
		mediaType, holds    string
	}{
		{"GET", "/", "", 200, "text/html", "<title>"},
		{"GET", "/status/page.js", "localhost:4280", 200, "text/javascript", "import"},
		{"GET", "/status/snapshot", "[::1]:4280", 200, "application/json", `"plant"`},
		{"GET", "/status/snapshot", "rebound.example:4280", 403, "text/plain", "localhost"},
		{"GET", "/status/snapshot", "notlocalhost", 403, "text/plain", "localhost"},
		{"GET", "/status/..%2fserve.go", "", 404, "text/plain", ""},
		{"GET", "/elsewhere", "", 404, "text/plain", ""},
		{"POST", "/", "", 405, "text/plain", ""},
		{"PUT", "/status/snapshot", "", 405, "text/plain", ""},
	} {
		request, err := http.NewRequestWithContext(t.Context(), c.method, server.URL+c.route, nil)
		if err != nil {
			t.Fatal(err)
		}
		request.Host = c.host // only the header: the request goes to the server above
		response, err := server.Client().Do(request)
		if err != nil {
			t.Fatal(err)
		}
		body, err := io.ReadAll(response.Body)
		response.Body.Close()
		if err != nil || response.StatusCode != c.status || !strings.Contains(string(body), c.holds) ||
			!strings.HasPrefix(response.Header.Get("Content-Type"), c.mediaType) {
			t.Errorf("%+v: got %s, %v, %v: %s", c, response.Status, response.Header, err, body)
		}
		policy := response.Header.Get("Content-Security-Policy")
		if c.status == 200 && (!strings.HasPrefix(policy, "default-src 'none';") || strings.Contains(policy, "unsafe")) {
			t.Errorf("%s has the policy %q", c.route, policy)
		}
	}
}
