package main

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/testing/eventually"
)

// durableMeans has a short max_age, so that it soon trims its log.
const durableMeans = stagedMeans + "durable: true\nstorage: {max_age: 1s}\n"

var streamedMeans = strings.Replace(durableMeans, `"values.{key}"`, `"values.{key}", stream: VALUES`, 1)

func jetStreamOf(t *testing.T, conn *nats.Conn) jetstream.JetStream {
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(timeout))
	must(t, err)
	return js
}

// serveFor starts a server with the stream that a pipeline reads, if any.
func serveFor(t *testing.T, pipeline, users string) secured {
	s := serveSecured(t, users+jetStreamConfig(t, ""))
	if strings.Contains(pipeline, "VALUES") {
		js := jetStreamOf(t, s.client(nats.UserInfo("admin", "admin")))
		_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "VALUES", Subjects: []string{"values.*"}})
		must(t, err)
	}
	return s
}

func (p *process) stopUnrefused() {
	p.t.Helper()
	if p.stopIfAble(); strings.Contains(p.printed.String(), "permission") {
		p.t.Error("something was refused")
	}
}

func TestTheManualsPermissionsSufficeForWhatIsStored(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	const fromStream = "An input from a stream"
	for name, c := range map[string]struct{ pipeline, permissions string }{
		"durable":           {durableMeans, manualsPermissions(t, "A durable pipeline", answering)},
		"durable, a stream": {streamedMeans, manualsPermissions(t, "A durable pipeline", fromStream, answering)},
		"a stream": {
			strings.Replace(stagedMeans, `"values.{key}"`, `"values.{key}", stream: VALUES`, 1),
			withdraw(t, manualsPermissions(t, "Stages and leases", "Saved state", fromStream, answering), "subscribe", "values.*"),
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := serveFor(t, c.pipeline, usersConfig(c.permissions))
			worker, admin := launchRestricted(t, s, c.pipeline)
			worker.awaitOutput("is ready")
			wantMean(t, admin, "10", "10")
			dead := subscribe(t, admin, "ring.means.dead")
			must(t, admin.Publish("values.a", []byte("bad")))
			wantNext(t, dead, "ring.means.dead", "bad")
			if worker.stopUnrefused(); !strings.Contains(c.pipeline, "durable") || !worker.hasExited() {
				return
			}
			worker, _ = launchRestricted(t, s, c.pipeline)
			worker.awaitOutput("is ready")
			wantMean(t, admin, "20", "15")
			eventually.True(t, "the log is trimmed", func() bool {
				log, err := jetStreamOf(t, admin).Stream(t.Context(), "RING_means")
				return err == nil && log.CachedInfo().State.FirstSeq > 1
			})
			worker.stopUnrefused()
		})
	}
}

// refusalOf matches the error that names a subject, or one under a wildcard.
func refusalOf(subject string) string {
	return `may not publish to \\?"` + regexp.QuoteMeta(strings.TrimRight(subject, "*>"))
}

func TestADurableWorkerNamesWhatItIsRefused(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	all := manualsPermissions(t, "A durable pipeline", "An input from a stream", answering)
	_, published, _ := strings.Cut(all, "publish:")
	for _, match := range regexp.MustCompile(`"(.+)"`).FindAllStringSubmatch(published, -1) {
		subject := match[1]
		if strings.Contains(subject, "lease") || strings.Contains(subject, "DELETE") { // the one is tested apart, and the server makes up for the other
			continue
		}
		t.Run(subject, func(t *testing.T) {
			t.Parallel()
			pipeline := durableMeans
			if strings.Contains(subject, "VALUES") {
				pipeline = streamedMeans
			}
			worker, admin := launchRestricted(t, serveFor(t, pipeline, usersConfig(withdraw(t, all, "publish", subject))), pipeline)
			polls := 0
			eventually.True(t, "the worker exits", func() bool {
				if polls++; polls%50 == 0 {
					must(t, admin.Publish("values.a", []byte(`[1,"bad"]`)))
				}
				return worker.hasExited()
			})
			worker.wantExit(1)
			worker.awaitOutput(`worker: .*` + refusalOf(subject))
		})
	}
}

func TestTheManualsPermissionsServeAnOperator(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	const looks, acts = "An operator who looks", "An operator who acts"
	pipeline := stagedMeans + "durable: true\n"
	users := func(operator string) string {
		return usersConfig(manualsPermissions(t, "A durable pipeline", answering) + "}, {user: operator, password: plugh\n" + operator)
	}
	store := jetStreamConfig(t, "")
	s := serveSecured(t, users(manualsPermissions(t, looks))+store)
	worker, admin := launchRestricted(t, s, pipeline)
	worker.awaitOutput("is ready")
	must(t, admin.Publish("values.a", []byte("bad")))
	wantMean(t, admin, "10", "10")

	file, exported := " --pipeline "+writeFile(t, "means.yaml", pipeline), filepath.Join(t.TempDir(), "state.jsonl")
	allowed := func(args, pattern string) {
		t.Helper()
		if printed := runCtl(t, s.url(), args+" --user operator --password plugh", 0, pattern); strings.Contains(string(printed), "permission") {
			t.Errorf("ctl %s was refused something:\n%s", args, printed)
		}
	}
	refused := func(args, subject string) {
		t.Helper()
		runCtl(t, s.url(), args+" --user operator --password plugh", 1, `worker: .*`+refusalOf(subject))
	}
	allowed("status", `second/1 +running`)
	allowed("dead", `bad`)
	tapped := launch(t, ctlAt(s.url(), "tap values --limit 1 --user operator --password plugh"))
	tapped.awaitOutput("Tapping")
	must(t, admin.Publish("values.a", []byte("10")))
	tapped.awaitOutput(`"payload":\{"value":10\}`)
	tapped.wantExit(0) // a reload makes the server forget which responses it allows, so it would refuse the worker's last
	s.reload(users(withdraw(t, manualsPermissions(t, looks), "publish", "ring.means.ctl.tap")) + store)
	refused("tap values", "ring.means.ctl.tap")
	refused("pause first", "ring.means.ctl.pause")
	refused("dead resend"+file, "$JS.API.STREAM.CREATE.RINGRESENT_means")

	all := manualsPermissions(t, looks, acts)
	s.reload(users(all) + store)
	allowed("pause first", "is paused")
	allowed("resume first", "is running")
	allowed("dead resend"+file, "1")
	if worker.stopUnrefused(); !worker.hasExited() {
		return
	}
	s.reload(users(manualsPermissions(t, looks)) + store)
	allowed("dead"+file, "bad")
	allowed("state mean a"+file, "10")
	allowed("export "+exported+file, "Exported 2 keys")
	for _, subject := range []string{"$JS.API.STREAM.MSG.GET.OBJ_RING_means", "$O.RING_means.>", "ring.means.log.commit.>"} {
		s.reload(users(withdraw(t, all, "publish", subject)) + store)
		refused("import "+exported+file, subject)
	}
	s.reload(users(all) + store)
	allowed("import "+exported+file, "imported")
	allowed("partitions --pipeline "+writeFile(t, "more.yaml", strings.Replace(pipeline, "partitions: 2", "partitions: 3", 1)), "3 partitions, from 2")
}
