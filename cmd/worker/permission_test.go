package main

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/testing/eventually"
)

// stagedMeans gives the results of meansPipeline, across a stage boundary.
const stagedMeans = `
name: means
lease: 1s
topics:
  values: {subject: "values.{key}"}
  passed: {}
  means:  {subject: "means.{key}"}
kernels:
  pass: {use: ewma, subscribes: [values], publishes: [passed], params: {alpha: 1}, stage: first}
  mean: {use: ewma, subscribes: [passed], publishes: [means], params: {alpha: 0.5}, stage: second}
stages:
  second: {partitions: 2}
`

// manualsPermissions returns the blocks under some headings of the manual, as one.
func manualsPermissions(t *testing.T, headings ...string) string {
	page, err := os.ReadFile("../../docs/operations/security.md")
	must(t, err)
	var found []byte
	for _, heading := range headings {
		block := regexp.MustCompile("(?s)### " + heading + ".*?```conf(.*?)```").FindSubmatch(page)
		if block == nil {
			t.Fatalf("the manual has no permissions under %q", heading)
		}
		found = append(found, block[1]...)
	}
	blocks := string(found)
	lines := []string{"permissions: {", regexp.MustCompile(`allow_responses.*`).FindString(blocks)}
	for _, action := range []string{"subscribe", "publish"} {
		lines = append(lines, action+": [")
		for _, list := range regexp.MustCompile(action+`: \[([^\]]*)\]`).FindAllStringSubmatch(blocks, -1) {
			lines = append(lines, list[1])
		}
		lines = append(lines, "]")
	}
	return strings.Join(lines, "\n") + "\n}\n"
}

const answering = "A worker that answers"

func leastPermissions(t *testing.T) (single, leased string) {
	return manualsPermissions(t, "One stage", answering), manualsPermissions(t, "Stages and leases", "Saved state", answering)
}

func usersConfig(permissions string) string {
	return "authorization {users: [{user: admin, password: admin}, {user: worker, password: xyzzy\n" + permissions + "}]}\n"
}

func jetStreamConfig(t *testing.T, more string) string {
	return fmt.Sprintf("jetstream {store_dir: %q, %s}\n", t.TempDir(), more)
}

// withdraw takes a subject out of the subscribe list or the publish list.
func withdraw(t *testing.T, permissions, action, subject string) string {
	t.Helper()
	head, list, _ := strings.Cut(permissions, action+":")
	if !strings.Contains(list, `"`+subject+`"`) {
		t.Fatalf("the manual does not let a worker %s to %s", action, subject)
	}
	return head + action + ":" + strings.Replace(list, `"`+subject+`"`, `"elsewhere"`, 1)
}

func launchRestricted(t *testing.T, s secured, pipeline string, flags ...string) (worker *process, admin *nats.Conn) {
	flags = append(flags, "--backend", "go", "--server", s.url(), "--user", "worker", "--password", "xyzzy")
	return launch(t, workerCommand(writeFile(t, "means.yaml", pipeline), flags...)), s.client(nats.UserInfo("admin", "admin"))
}

func TestTheManualsPermissionsSuffice(t *testing.T) {
	t.Parallel()
	single, leased := leastPermissions(t)
	for name, c := range map[string]struct {
		config, pipeline, says string
		flags                  []string
	}{
		"one stage": {usersConfig(single), meansPipeline, "no JetStream", nil},
		"leases":    {usersConfig(leased) + jetStreamConfig(t, ""), stagedMeans, "leasing", nil},
		"an inbox prefix": {
			usersConfig(strings.Replace(leased, "_INBOX.", "_INBOX_means.", 1)) + jetStreamConfig(t, ""), stagedMeans, "leasing",
			[]string{"--inbox-prefix", "_INBOX_means"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			worker, admin := launchRestricted(t, serveSecured(t, c.config), c.pipeline, c.flags...)
			worker.awaitOutput("(?s)" + c.says + ".*is ready")
			wantMean(t, admin, "10", "10")
			dead := subscribe(t, admin, "ring.means.dead")
			must(t, admin.Publish("values.a", []byte("bad")))
			wantNext(t, dead, "ring.means.dead", "bad")
			worker.awaitReadiness(http.StatusOK, "ready")
			worker.wantNoSecret()
			worker.stopIfAble()
			if strings.Contains(worker.printed.String(), "permission") {
				t.Error("something was refused")
			}
		})
	}
}

func TestRepliesNeedOnlyAllowResponses(t *testing.T) {
	t.Parallel()
	s := serveSecured(t, usersConfig(strings.Replace(manualsPermissions(t, "One stage"), "{", "{allow_responses: {max: -1}", 1)))
	worker, admin := launchRestricted(t, s, strings.Replace(meansPipeline, `subject: "means.{key}"`, "reply: true", 1))
	worker.awaitOutput("is ready")
	answer, err := admin.Request("values.a", []byte("3"), timeout)
	if err != nil || string(answer.Data) != `{"value":3,"mean":3}` {
		t.Errorf("got the answer %v, %v", answer, err)
	}
}

// stopIfAble ends the worker cleanly, on systems that have the signal.
func (p *process) stopIfAble() {
	p.t.Helper()
	if p.cmd.Process.Signal(os.Interrupt) == nil {
		p.wantExit(0)
	}
}

func TestJetStreamInADomain(t *testing.T) {
	t.Parallel()
	s := serveSecured(t, jetStreamConfig(t, "domain: hub")+usersConfig(`permissions: {publish: {deny: ["$JS.other.>"]}}`))
	worker, _ := launchRestricted(t, s, meansPipeline, "--js-domain", "hub")
	worker.awaitOutput("(?s)leasing.*is ready")
	for _, flags := range [][]string{{"--js-domain", "other"}, {"--js-api-prefix", "$JS.other.API"}} {
		worker, _ = launchRestricted(t, s, meansPipeline, flags...)
		worker.awaitOutput(`WARN.*"\$JS.other.API.*no leases`)
	}
}

func TestARefusalThatWouldStallEndsTheWorker(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	_, leased := leastPermissions(t)
	for _, c := range [][2]string{
		{"subscribe", "values.*"}, {"subscribe", "ring.means.link.>"}, {"subscribe", "ring.means.lease"}, {"publish", "ring.means.link.>"},
	} {
		action, subject := c[0], c[1]
		t.Run(action+" "+subject, func(t *testing.T) {
			worker, _ := launchRestricted(t, serveSecured(t, usersConfig(withdraw(t, leased, action, subject))+jetStreamConfig(t, "")), stagedMeans)
			worker.wantExit(1)
			worker.awaitOutput(`worker: .*may not ` + action + ` to "` + regexp.QuoteMeta(strings.TrimSuffix(subject, ">")))
		})
	}
}

func TestOnlyACoreWorkerRunsWithNoPermissionForLeases(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	_, leased := leastPermissions(t)
	for _, c := range [][2]string{
		{"subscribe", "_INBOX.>"}, {"publish", "$JS.API.INFO"},
		{"publish", "$JS.API.STREAM.INFO.KV_RING_means_leases"}, {"publish", "$JS.API.STREAM.CREATE.KV_RING_means_leases"},
		{"publish", "$JS.API.DIRECT.GET.KV_RING_means_leases.>"}, {"publish", "$KV.RING_means_leases.>"},
	} {
		action, subject := c[0], c[1]
		t.Run(action+" "+subject, func(t *testing.T) {
			refusal := `may not ` + action + ` to \\?"` + regexp.QuoteMeta(strings.TrimSuffix(subject, ">"))
			s := serveSecured(t, usersConfig(withdraw(t, leased, action, subject))+jetStreamConfig(t, ""))
			worker, _ := launchRestricted(t, s, durableMeans)
			worker.wantExit(1)
			worker.awaitOutput(`worker: .*` + refusal) // the leases or the log may hear of it first

			worker, admin := launchRestricted(t, s, stagedMeans)
			worker.awaitOutput(`(?s)` + refusal + `.*no leases.*a stop will lose the kernels' state.*is ready`)
			wantMean(t, admin, "10", "10")
			worker.awaitReadiness(http.StatusOK, "ready")
			if worker.stopIfAble(); worker.hasExited() {
				worker.awaitOutput(`this stop loses the kernels' state.*` + refusal)
			}
		})
	}
}

func TestAWorkerWithNoPermissionForLeasesIsNoSecondOwner(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	single, _ := leastPermissions(t)
	for _, users := range [][2]string{{"admin", "worker"}, {"worker", "admin"}, {"worker", "worker"}} {
		t.Run(users[0]+" then "+users[1], func(t *testing.T) {
			s := serveSecured(t, usersConfig(single)+jetStreamConfig(t, ""))
			launchAs := func(user string) *process {
				password := map[string]string{"admin": "admin", "worker": "xyzzy"}[user]
				return launch(t, workerCommand(writeFile(t, "means.yaml", meansPipeline), "--backend", "go", "--server", s.url(), "--user", user, "--password", password))
			}
			launchAs(users[0]).awaitOutput("is ready")
			second := launchAs(users[1])
			second.wantExit(1)
			second.awaitOutput(`worker: .*also runs stage.*no permission for leases`)
			wantMean(t, s.client(nats.UserInfo("admin", "admin")), "10", "10")
		})
	}
}

func TestAWorkerThatMayNeitherLeaseNorAnnounceItselfWarns(t *testing.T) {
	t.Parallel()
	single, _ := leastPermissions(t)
	for _, action := range []string{"subscribe", "publish"} {
		s := serveSecured(t, usersConfig(withdraw(t, single, action, "ring.means.lease"))+jetStreamConfig(t, ""))
		worker, _ := launchRestricted(t, s, meansPipeline)
		worker.awaitOutput("(?s)no leases.*cannot tell whether another runs its stages.*is ready")
		worker.stopIfAble()
	}
}

func TestALeasePermissionWithdrawnLaterEndsTheWorker(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	_, leased := leastPermissions(t)
	store := jetStreamConfig(t, "")
	s := serveSecured(t, usersConfig(leased)+store)
	worker, _ := launchRestricted(t, s, stagedMeans)
	worker.awaitOutput("is ready")
	s.reload(usersConfig(withdraw(t, leased, "publish", "$KV.RING_means_leases.>")) + store)
	worker.wantExit(1)
	worker.awaitOutput(`worker: cannot lease partitions`)
}

func TestAWorkerThatReadsAStreamNeedsItsInbox(t *testing.T) {
	t.Parallel()
	pipeline := strings.Replace(meansPipeline, `"values.{key}"`, `"values.{key}", stream: VALUES`, 1)
	worker, _ := launchRestricted(t, serveFor(t, pipeline, usersConfig(manualsPermissions(t, "One stage", "An input from a stream"))), pipeline)
	worker.wantExit(1)
	worker.awaitOutput(`worker: cannot read a stream: .*may not subscribe to "_INBOX`)
}

func TestASubscriptionWithdrawnLaterEndsTheWorker(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	single, _ := leastPermissions(t)
	for name, change := range map[string]func(secured, string){
		"reload":  secured.reload,
		"restart": func(s secured, config string) { s.restart(config) },
	} {
		t.Run(name, func(t *testing.T) {
			s := serveSecured(t, usersConfig(single))
			worker, _ := launchRestricted(t, s, meansPipeline)
			worker.awaitOutput("is ready")
			change(s, usersConfig(withdraw(t, single, "subscribe", "values.*")))
			worker.wantExit(1)
			worker.awaitOutput(`worker: .*may not subscribe to "values.\*"`)
		})
	}
}

func TestRefusedResultsAreCountedAndStateIsKept(t *testing.T) {
	t.Parallel()
	const messages = 200
	single, _ := leastPermissions(t)
	for _, c := range []struct{ allowed, refused, payload, mean string }{
		{"means.*", "means.a", "10", "15"},
		{"ring.means.dead", "ring.means.dead", "bad", "20"},
	} {
		t.Run(c.refused, func(t *testing.T) {
			s := serveSecured(t, usersConfig(withdraw(t, single, "publish", c.allowed)))
			worker, admin := launchRestricted(t, s, meansPipeline)
			worker.awaitOutput("is ready")
			for range messages {
				must(t, admin.Publish("values.a", []byte(c.payload)))
			}
			worker.awaitOutput(`ERROR.*may not publish to \\"` + c.refused)
			eventually.True(t, "/metrics counts each refusal", func() bool {
				_, body := worker.get("/metrics")
				return strings.Contains(body, fmt.Sprintf("ringbus_messages_refused_total{pipeline=\"means\"} %d\n", messages))
			})
			worker.awaitReadiness(http.StatusServiceUnavailable, "refused")

			s.reload(usersConfig(single))
			wantMean(t, admin, "20", c.mean)
			if worker.cmd.Process.Signal(os.Interrupt) == nil {
				worker.wantExit(1)
				worker.awaitOutput(fmt.Sprintf(`0 dropped, %d refused`, messages))
				worker.awaitOutput(`worker: the server refused 200 .*"` + c.refused)
			}
			if lines := strings.Count(worker.printed.String(), "may not publish"); lines > messages/20 {
				t.Errorf("%d refusals took %d lines of the log", messages, lines)
			}
		})
	}
}
