package worker_test

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/html"
)

// browse opens a page in headless Chromium, and returns it as it is after its third poll.
// Anything on the console fails the test: that is where errors and breaches of the policy go.
func browse(t *testing.T, url string) *html.Node {
	t.Helper()
	skipIfShort(t)
	flags := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--user-data-dir=" + t.TempDir(),
		"--enable-logging=stderr", "--force-prefers-reduced-motion", "--virtual-time-budget=2500", "--dump-dom",
	}
	if os.Geteuid() == 0 { // it does not start as root with its sandbox
		flags = append(flags, "--no-sandbox")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*timeout)
	defer cancel()
	var log bytes.Buffer
	browser := exec.CommandContext(ctx, chromium(t), append(flags, url)...)
	browser.Stderr, browser.WaitDelay = &log, 10*time.Second
	dump, err := browser.Output()
	if err != nil || strings.Contains(log.String(), ":CONSOLE") {
		t.Fatalf("Chromium ended with %v, and logged:\n%s", err, &log)
	}
	page, err := html.Parse(bytes.NewReader(dump))
	must(t, err)
	return page
}

func chromium(t *testing.T) string {
	t.Helper()
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	if os.Getenv("RINGBUS_TEST_BROWSER") == "required" {
		t.Fatal("RINGBUS_TEST_BROWSER is required, and Chromium is not on the PATH")
	}
	t.Skip("the status page is not tested, since Chromium is not on the PATH")
	return ""
}

// elements returns those that have a word as their tag, their id or one of their classes.
func elements(root *html.Node, word string) (found []*html.Node) {
	for n := range root.Descendants() {
		if n.Type == html.ElementNode && (n.Data == word || slices.Contains(strings.Fields(attribute(n, "id")+" "+attribute(n, "class")), word)) {
			found = append(found, n)
		}
	}
	return found
}

func attribute(n *html.Node, name string) string {
	if i := slices.IndexFunc(n.Attr, func(a html.Attribute) bool { return a.Key == name }); i >= 0 {
		return n.Attr[i].Val
	}
	return ""
}

// texts returns the text of each such element, with a bar between its parts.
func texts(root *html.Node, word string) (found []string) {
	for _, element := range elements(root, word) {
		var parts []string
		for n := range element.Descendants() {
			if n.Type == html.TextNode && n.Parent.Data != "title" {
				parts = append(parts, n.Data)
			}
		}
		found = append(found, strings.Join(parts, "|"))
	}
	return found
}
