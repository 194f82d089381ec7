// Package status serves a worker's status page: some embedded files, and the snapshot that they poll.
//
// The page shows untrusted text, such as dead letters. Its script only ever makes text nodes of that, and its
// policy has the browser refuse anything else: markup from strings, inline script, and every other origin.
package status

import (
	"embed"
	"encoding/json"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"strings"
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
