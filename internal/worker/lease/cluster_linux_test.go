package lease_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/ringbus/ringbus/internal/testing/eventually"
)

// serverVariable makes the test binary a NATS server, with the configuration file that it names.
const serverVariable = "RINGBUS_TEST_SERVER"

func init() {
	file := os.Getenv(serverVariable)
	if file == "" {
		return
	}
	opts, err := server.ProcessConfigFile(file)
	if err != nil {
		panic(err)
	}
	s, err := server.NewServer(opts)
	if err != nil {
		panic(err)
	}
	s.Start()
	_, _ = io.Copy(io.Discard, os.Stdin) // ends with the test
	os.Exit(0)
}

type serverProcess struct {
	*os.Process
	url string
}

// processCluster starts three servers that can be frozen, and returns them by name.
func processCluster(t *testing.T) map[string]serverProcess {
	var spares []net.Listener
	var addresses []string
	for range 6 {
		spare, err := net.Listen("tcp", freePort)
		must(t, err)
		spares, addresses = append(spares, spare), append(addresses, spare.Addr().String())
	}
	servers := map[string]serverProcess{}
	for i, name := range []string{"a", "b", "c"} {
		dir := t.TempDir()
		config := fmt.Sprintf("server_name: %s\nlisten: %q\njetstream {store_dir: %q}\ncluster {name: c, listen: %q, routes: [\"nats://%s\"]}\n",
			name, addresses[i], dir, addresses[3+i], strings.Join(addresses[3:], `", "nats://`))
		must(t, os.WriteFile(dir+"/nats.conf", []byte(config), 0o600))
		cmd := exec.Command(os.Args[0])
		cmd.Env, cmd.Stderr = append(os.Environ(), serverVariable+"="+dir+"/nats.conf"), os.Stderr
		_, err := cmd.StdinPipe()
		must(t, err)
		must(t, spares[i].Close())
		must(t, spares[3+i].Close())
		must(t, cmd.Start())
		t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() }) // the wait only reports the kill
		servers[name] = serverProcess{cmd.Process, "nats://" + addresses[i]}
	}
	for _, address := range addresses[:3] {
		eventually.True(t, "a server listens", func() bool {
			conn, err := net.Dial("tcp", address)
			return err == nil && conn.Close() == nil
		})
	}
	return servers
}

func TestAFrozenReplicaDoesNotHoldUpATakeover(t *testing.T) {
	if testing.Short() {
		t.Skip("starts a cluster")
	}
	t.Parallel()
	const duration = 2 * time.Second
	servers := processCluster(t)
	owner := join(t, servers["a"].url, duration, 4)
	var replicas []string
	eventually.True(t, "both followers are current", func() bool {
		replicas = nil
		for _, peer := range owner.stream().Cluster.Replicas {
			if peer.Current {
				replicas = append(replicas, peer.Name)
			}
		}
		return len(replicas) == 2
	})
	standby := join(t, servers[replicas[0]].url, duration, 4)
	// Followers offer reads only after a while, and nothing says when. Two workers write the table five times a second.
	joined := standby.stream().State.LastSeq
	eventually.True(t, "both workers have renewed for some time", func() bool { return standby.stream().State.LastSeq >= joined+15 })
	owner.die()
	last := standby.stream().State.LastSeq

	must(t, servers[replicas[1]].Signal(syscall.SIGSTOP))
	if renewals := standby.renewalsToTakeOver(last); renewals > 8 {
		t.Errorf("the takeover took %d renewals, and a lease has five", renewals)
	}
}
