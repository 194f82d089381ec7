package worker_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/ringbus/ringbus/internal/testing/eventually"
)

// configuredServer is a NATS server with a configuration file, which a test may change.
type configuredServer struct {
	*server.Server
	t          *testing.T
	file, base string
}

// serveConfigured starts a server on loopback. reload keeps base, and replaces more.
func serveConfigured(t *testing.T, base, more string) *configuredServer {
	const common = `listen: "127.0.0.1:-1", lame_duck_duration: "20m", lame_duck_grace_period: "10m"` + "\n"
	s := &configuredServer{t: t, file: filepath.Join(t.TempDir(), "nats.conf"), base: common + base + "\n"}
	must(t, os.WriteFile(s.file, []byte(s.base+more), 0o600))
	opts, err := server.ProcessConfigFile(s.file)
	must(t, err)
	opts.NoSigs = true
	s.Server, err = server.NewServer(opts)
	must(t, err)
	s.Start()
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	eventually.True(t, "the server listens", func() bool { return s.ReadyForConnections(eventually.Timeout) })
	return s
}

func (s *configuredServer) reload(more string) {
	must(s.t, os.WriteFile(s.file, []byte(s.base+more), 0o600))
	must(s.t, s.Reload())
}

// serveCluster starts one server for each addition to the configuration, and returns once all have routes to each other.
func serveCluster(t *testing.T, more ...string) (servers []*configuredServer) {
	routes := ""
	for i, text := range more {
		s := serveConfigured(t, fmt.Sprintf(`server_name: n%d, cluster {name: c, listen: "127.0.0.1:-1", pool_size: -1, routes: [%s]}`, i, routes), text)
		servers, routes = append(servers, s), routes+fmt.Sprintf(`"nats://%s",`, s.ClusterAddr())
	}
	for _, s := range servers {
		eventually.True(t, "the cluster has formed", func() bool { return s.NumRemotes() == len(servers)-1 })
	}
	return servers
}
