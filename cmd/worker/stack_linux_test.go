package main

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/backend/native"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

var stackProfile = flag.String("profile", "", "the compose profile for TestStack; gpu needs a card and worker-cuda")

// localStack does Compose's part with local processes. It changes only host names, ports and volumes' paths.
type localStack struct {
	t          *testing.T
	containers map[string]container
	dir        string
	host       string            // a loopback address that no other test uses, so its free ports stay free
	addresses  map[string]string // by SERVICE:PORT
	processes  map[string]*process
	started    []string
	pace       <-chan time.Time // spaces the requests of those who poll
}

func newLocalStack(t *testing.T) *localStack {
	s := &localStack{
		t: t, containers: readCompose(t, *stackProfile), dir: t.TempDir(),
		host:      fmt.Sprintf("127.%d.%d.1", 1+rand.N(254), rand.N(256)),
		addresses: map[string]string{}, processes: map[string]*process{}, pace: time.Tick(50 * time.Millisecond),
	}
	if printed, err := exec.Command("go", "build", "-buildvcs=false", "-o", s.dir, checkout+"/deploy/publisher").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, printed)
	}
	return s
}

// address returns the stand-in for HOST:PORT as one container sees it.
func (s *localStack) address(from, hostPort string) string {
	host, port, _ := strings.Cut(hostPort, ":")
	if host == "0.0.0.0" || host == "127.0.0.1" {
		hostPort = from + ":" + port
	}
	for s.addresses[hostPort] == "" {
		listener, err := net.Listen("tcp", s.host+":0")
		must(s.t, err)
		must(s.t, listener.Close())
		if free := listener.Addr().String(); !slices.Contains(slices.Collect(maps.Values(s.addresses)), free) {
			s.addresses[hostPort] = free
		}
	}
	return s.addresses[hostPort]
}

var hostAndPort = regexp.MustCompile(`[\w.-]+:\d{4}\b`)

// volume returns the stand-in for a volume. A folder of the host's stands for itself.
func (s *localStack) volume(c container, v types.ServiceVolumeConfig) string {
	if v.Type == types.VolumeTypeVolume {
		return filepath.Join(s.dir, "volume-"+v.Source)
	}
	if info, err := os.Stat(v.Source); err == nil && info.IsDir() {
		return v.Source
	}
	return filepath.Join(s.dir, c.Name+"-"+filepath.Base(v.Source))
}

func (s *localStack) rewrite(c container, text string) string {
	var paths []string
	for _, v := range c.Volumes {
		paths = append(paths, v.Target, s.volume(c, v))
	}
	text = hostAndPort.ReplaceAllStringFunc(text, func(found string) string { return s.address(c.Name, found) })
	return strings.NewReplacer(paths...).Replace(text)
}

func (s *localStack) mount(c container) {
	for _, v := range c.Volumes {
		switch local := s.volume(c, v); {
		case v.Type == types.VolumeTypeVolume:
			must(s.t, os.MkdirAll(local, 0o700))
		case local != v.Source:
			text, err := os.ReadFile(v.Source)
			must(s.t, err)
			must(s.t, os.WriteFile(local, []byte(s.rewrite(c, string(text))), 0o600))
		}
	}
}

func (s *localStack) command(c container) *exec.Cmd {
	local := func(text string) string { return s.rewrite(c, text) }
	program := c.program()
	if program == "publisher" {
		program = filepath.Join(s.dir, program)
	}
	cmd := exec.Command(program, each(c.Command, local)...)
	cmd.Env = append(each(c.image.env, local), "HOME=/") // as Docker sets it for a user with no account
	for _, name := range []string{"PATH", "CXX", "CUDA_HOME", "LD_LIBRARY_PATH", "RINGBUS_CUDA_EXECUTOR"} {
		cmd.Env = append(cmd.Env, name+"="+os.Getenv(name)) // the tools are the host's
	}
	if !c.image.hasProgram("worker-cuda") {
		cmd.Env = append(cmd.Env, "RINGBUS_CUDA_EXECUTOR="+filepath.Join(s.dir, "absent"))
	}
	for name, value := range c.Environment {
		cmd.Env = append(cmd.Env, name+"="+local(*value))
	}
	return cmd
}

// up starts a service once those that it depends on are healthy.
func (s *localStack) up(name string) {
	if s.processes[name] != nil {
		return
	}
	c := s.containers[name]
	needs := slices.DeleteFunc(slices.Sorted(maps.Keys(c.DependsOn)), func(need string) bool {
		_, enabled := s.containers[need]
		return !enabled
	})
	for _, need := range needs {
		// Workers start one at a time, to compile each stage once. Servers need each other to be healthy.
		if s.up(need); s.containers[need].program() == "worker" {
			s.awaitHealth(need)
		}
	}
	for _, need := range needs {
		s.awaitHealth(need)
	}
	s.mount(c)
	s.processes[name], s.started = launch(s.t, s.command(c)), append(s.started, name)
}

// down stops the services as Compose does: each before those that it depends on.
func (s *localStack) down() {
	for _, name := range slices.Backward(s.started) {
		if p := s.processes[name]; !p.hasExited() {
			p.signal(syscall.SIGTERM)
			p.wantExit(0)
		}
	}
}

func (s *localStack) get(from, url string) (body string, ok bool) {
	if s.processes[from].hasExited() {
		s.t.Fatalf("%s has exited", from)
	}
	<-s.pace
	response, err := http.Get(s.rewrite(s.containers[from], url))
	if err != nil {
		return "", false
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return string(text), err == nil && response.StatusCode == http.StatusOK
}

func (s *localStack) awaitHealth(name string) {
	s.t.Helper()
	check := s.containers[name].healthCheck()
	eventually.True(s.t, name+" is healthy", func() bool { _, ok := s.get(name, check[len(check)-1]); return ok })
}

var ownedSample = regexp.MustCompile(`(?m)^ringbus_partition_owned\{partition="(\d)",pipeline="bearings",stage="(\w+)"\} 1$`)

// owned returns the partitions that a worker runs, as Prometheus would scrape them.
func (s *localStack) owned(name string) (partitions []string) {
	targets := scrapeTargets(s.t, s.containers["prometheus"])
	target := targets[slices.IndexFunc(targets, func(target string) bool { return strings.HasPrefix(target, name+":") })]
	metrics, ok := s.get(name, "http://"+target+"/metrics")
	if !ok || !strings.Contains(metrics, "ringbus_partition_owned") {
		s.t.Fatalf("%s serves no metrics:\n%s", target, metrics)
	}
	for _, match := range ownedSample.FindAllStringSubmatch(metrics, -1) {
		partitions = append(partitions, match[2]+"/"+match[1])
	}
	return slices.Sorted(slices.Values(partitions))
}

func (s *localStack) awaitOwner(name string, partitions ...string) {
	s.t.Helper()
	eventually.True(s.t, fmt.Sprint(name, " runs ", partitions), func() bool { return slices.Equal(s.owned(name), partitions) })
}

// awaitDiagnoses waits for a new and right one of each machine whose state is steady. They cover every partition.
func awaitDiagnoses(t *testing.T, conn *nats.Conn) {
	t.Helper()
	want := map[string]string{"fan": "none", "lathe": "none", "pump": "outer race", "compressor": "inner race"}
	conditions, deadline := subscribe(t, conn, "condition.*"), time.Now().Add(timeout)
	for len(want) > 0 {
		if time.Now().After(deadline) {
			t.Fatalf("no condition of %v", want)
		}
		m := next(t, conditions)
		var got struct{ Fault string }
		must(t, json.Unmarshal(m.Data, &got))
		machine := strings.TrimPrefix(m.Subject, "condition.")
		if got.Fault != cmp.Or(want[machine], got.Fault) {
			t.Fatalf("%s is %s, want the fault %s", machine, m.Data, want[machine])
		}
		delete(want, machine)
	}
}

func TestStack(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	if _, err := native.FindCompiler(); err != nil {
		t.Skip(err)
	}
	s := newLocalStack(t)
	s.up("publisher")
	if _, err := exec.LookPath("prometheus"); err == nil {
		s.up("prometheus")
		s.awaitScrapes()
	}
	for _, name := range s.started {
		s.awaitHealth(name)
	}
	published := s.containers["nats-2"].Ports[0].Target
	conn := connect(t, s.address("nats-2", fmt.Sprint("0.0.0.0:", published)))
	awaitDiagnoses(t, conn)
	s.processes["publisher"].awaitOutput(`condition.pump +\{"fault":"outer race"`)

	js, err := jetstream.New(conn)
	must(t, err)
	eventually.True(t, "the pipeline's stream has three replicas", func() bool {
		stream, err := js.Stream(t.Context(), "RING_bearings")
		return err == nil && stream.CachedInfo().Config.Replicas == 3
	})

	s.awaitOwner("report", "report/0")
	s.awaitOwner("light", "summary/0", "trend/0", "trend/1")
	s.awaitOwner("standby")
	if *stackProfile == "gpu" {
		s.loseTheGPU()
	} else {
		s.loseAWorker()
	}
	awaitDiagnoses(t, conn)
	s.down()
}

func (s *localStack) loseAWorker() {
	s.awaitOwner("heavy-1", "heavy/0", "heavy/1")
	s.awaitOwner("heavy-2", "heavy/2", "heavy/3")
	s.processes["heavy-1"].signal(syscall.SIGKILL)
	s.awaitOwner("standby", "heavy/0", "heavy/1")
}

func (s *localStack) loseTheGPU() {
	all := []string{"heavy/0", "heavy/1", "heavy/2", "heavy/3"}
	s.awaitOwner("heavy-gpu", all...)
	s.processes["heavy-gpu"].signal(syscall.SIGKILL)
	eventually.True(s.t, "the CPUs run the heavy stage", func() bool {
		return slices.Equal(slices.Sorted(slices.Values(slices.Concat(s.owned("heavy-1"), s.owned("heavy-2"), s.owned("standby")))), all)
	})
}

func (s *localStack) awaitScrapes() {
	eventually.True(s.t, "Prometheus counts an owner for each of the 8 partitions", func() bool {
		answer, _ := s.get("prometheus", "http://127.0.0.1:9090/api/v1/query?query=sum(ringbus_partition_owned)")
		return strings.Contains(answer, `,"8"]`)
	})
	grafana := strings.NewReplacer("$pipeline", "bearings", "$__rate_interval", "20s")
	for _, panel := range setting[[][]string](s.t, s.containers["grafana"], "/dashboards/ringbus.json", "$.panels[*].targets[*].expr") {
		for _, query := range panel {
			mayBeEmpty := regexp.MustCompile(`celsius|watts|paused`).MatchString(query)
			eventually.True(s.t, "Prometheus answers "+query, func() bool {
				answer, ok := s.get("prometheus", "http://127.0.0.1:9090/api/v1/query?query="+url.QueryEscape(grafana.Replace(query)))
				return ok && (mayBeEmpty || strings.Contains(answer, `"value"`))
			})
		}
	}
}
