package main

import (
	"cmp"
	"fmt"
	"go/version"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/types"
	"github.com/goccy/go-yaml"
	"github.com/nats-io/nats-server/v2/server"
)

// container is a service, with the image that it runs.
type container struct {
	types.ServiceConfig
	image *image
}

// readCompose returns the services that a profile starts, after Compose's own checks.
func readCompose(t *testing.T, profile string) map[string]container {
	t.Helper()
	dir, err := filepath.Abs(checkout)
	must(t, err)
	project, err := loader.LoadWithContext(t.Context(), types.ConfigDetails{
		WorkingDir: dir, ConfigFiles: []types.ConfigFile{{Filename: filepath.Join(dir, "docker-compose.yml")}}, Environment: types.Mapping{},
	}, loader.WithProfiles([]string{profile}))
	must(t, err)
	images, containers := readDockerfile(t), map[string]container{}
	for name, service := range project.Services {
		c := container{service, &image{base: service.Image, entrypoint: []string{name}}}
		if service.Build != nil {
			if c.image = images[service.Build.Target]; c.image == nil || service.Build.Context != dir {
				t.Fatalf("%s builds the target %q in %s, where there is none", name, service.Build.Target, service.Build.Context)
			}
		}
		containers[name] = c
	}
	return containers
}

func (c container) program() string { return c.image.entrypoint[0] }

func (c container) healthCheck() []string {
	if c.HealthCheck != nil {
		return c.HealthCheck.Test[1:]
	}
	return c.image.health
}

// option returns the value that the command gives a flag, if any.
func (c container) option(flag string) string {
	if at := slices.Index(c.Command, flag); at >= 0 {
		return c.Command[at+1]
	}
	return ""
}

// mounted returns the host's path for one in the container.
func (c container) mounted(t *testing.T, inside string) string {
	t.Helper()
	for _, v := range c.Volumes {
		if rest, ok := strings.CutPrefix(inside, v.Target); ok && v.Type == types.VolumeTypeBind {
			return v.Source + rest
		}
	}
	t.Fatalf("%s mounts nothing at %s", c.Name, inside)
	return ""
}

// running returns the containers that run one program, by name.
func running(containers map[string]container, program string) (found []container) {
	for _, name := range slices.Sorted(maps.Keys(containers)) {
		if containers[name].program() == program {
			found = append(found, containers[name])
		}
	}
	return found
}

// startsAfter reports whether Compose holds one container back until another is healthy.
func startsAfter(containers map[string]container, later, earlier string) bool {
	for name, need := range containers[later].DependsOn {
		if need.Condition == types.ServiceConditionHealthy && (name == earlier || startsAfter(containers, name, earlier)) {
			return true
		}
	}
	return false
}

// setting returns one value from a YAML file that a container mounts.
func setting[Value any](t *testing.T, c container, file, at string) (value Value) {
	t.Helper()
	path, err := yaml.PathString(at)
	must(t, err)
	must(t, path.Read(strings.NewReader(readText(t, c.mounted(t, file))), &value))
	return value
}

func scrapeTargets(t *testing.T, prometheus container) []string {
	t.Helper()
	return setting[[]string](t, prometheus, prometheus.option("--config.file"), "$.scrape_configs[0].static_configs[0].targets")
}

func firstGroup(t *testing.T, pattern, text string) string {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if match == nil {
		t.Fatalf("nothing matches %s in:\n%s", pattern, text)
	}
	return match[1]
}

func wantEach(t *testing.T, who string, claims map[string]bool) {
	t.Helper()
	for claim, holds := range claims {
		if !holds {
			t.Errorf("%s should %s", who, claim)
		}
	}
}

func TestComposeImagesArePinned(t *testing.T) {
	t.Parallel()
	images := readDockerfile(t)
	for name, c := range readCompose(t, "") {
		if c.Build == nil {
			images[name] = c.image
		}
	}
	for name, i := range images {
		wantEach(t, name, map[string]bool{"pin a whole version": regexp.MustCompile(`:v?\d+\.\d+\.\d+|^debian:\d+\.\d+-`).MatchString(i.base)})
	}
	compiler, needed := firstGroup(t, `^golang:([\d.]+)`, images["build"].base), firstGroup(t, `(?m)^go (\S+)`, checkedOut(t, "go.mod"))
	wantEach(t, "the Dockerfile", map[string]bool{
		"have the NATS server that the tests run": strings.HasPrefix(images["nats"].base, "nats:"+server.VERSION+"-"),
		"have the Go that go.mod needs":           version.Compare("go"+compiler, "go"+needed) >= 0,
	})
}

func TestComposeContainersAreConfinedAndChecked(t *testing.T) {
	t.Parallel()
	for _, profile := range []string{"", "gpu"} {
		for name, c := range readCompose(t, profile) {
			user, check := cmp.Or(c.User, c.image.user), c.healthCheck()
			wantEach(t, name, map[string]bool{
				"not run as root":                    !regexp.MustCompile(`^(|0|root)(:|$)`).MatchString(user),
				"have its program":                   c.image.hasProgram(c.program()),
				"have the program of a health check": len(check) > 0 && c.image.hasProgram(check[0]),
				"publish ports on loopback only": c.NetworkMode == "" &&
					!slices.ContainsFunc(c.Ports, func(p types.ServicePortConfig) bool { return p.HostIP != "127.0.0.1" }),
			})
			for _, v := range c.Volumes {
				_, err := os.Stat(v.Source)
				owned := c.Build == nil || strings.Contains(c.image.script, "chown "+user+" "+v.Target+"\n")
				wantEach(t, name+"'s "+v.Target, map[string]bool{
					"be a read-only path that exists, or a named volume that its user owns": v.Type == types.VolumeTypeBind && v.ReadOnly && err == nil ||
						v.Type == types.VolumeTypeVolume && v.Source != "" && owned,
				})
			}
		}
	}
}

func TestComposeWorkersHaveWhatTheyNeed(t *testing.T) {
	t.Parallel()
	drain, err := time.ParseDuration(firstGroup(t, `defaultDrainLimit = (\d+) \* time.Second`, checkedOut(t, "internal/worker/worker.go")) + "s")
	must(t, err)
	containers := readCompose(t, "gpu")
	var addresses []string
	for _, c := range running(containers, "worker") {
		addresses = append(addresses, strings.Replace(c.option("--http"), "0.0.0.0", c.Name, 1))
		wantEach(t, c.Name, map[string]bool{
			"have an init":           c.Init != nil && *c.Init,
			"have the time to drain": c.StopGracePeriod != nil && time.Duration(*c.StopGracePeriod) > drain,
			"have a compiler":        c.image.installs("g++") || c.option("--backend") == "cuda",
			"keep compiled kernels in a volume": slices.ContainsFunc(c.Volumes, func(v types.ServiceVolumeConfig) bool {
				return !v.ReadOnly && slices.Contains(c.image.env, "RINGBUS_CACHE_DIR="+v.Target)
			}),
			"start before the publisher":   startsAfter(containers, "publisher", c.Name),
			"start before the standby":     startsAfter(containers, "standby", c.Name) || c.Name == "standby",
			"start after the NATS cluster": !slices.ContainsFunc(running(containers, "nats-server"), func(s container) bool { return !startsAfter(containers, c.Name, s.Name) }),
		})
	}
	if targets := slices.Sorted(slices.Values(scrapeTargets(t, containers["prometheus"]))); !slices.Equal(targets, addresses) {
		t.Errorf("Prometheus scrapes %s, but the workers are at %s", targets, addresses)
	}
}

func TestComposeGrafanaFindsPrometheusAndTheDashboard(t *testing.T) {
	t.Parallel()
	containers := readCompose(t, "")
	grafana, prometheus := containers["grafana"], containers["prometheus"]
	const source, provider = "/etc/grafana/provisioning/datasources/ringbus.yml", "/etc/grafana/provisioning/dashboards/ringbus.yml"
	home := *grafana.Environment["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
	wantEach(t, grafana.Name, map[string]bool{
		"ask Prometheus where it listens": setting[string](t, grafana, source, "$.datasources[0].url") ==
			"http://"+strings.Replace(prometheus.option("--web.listen-address"), "0.0.0.0", prometheus.Name, 1),
		"know how often it scrapes": setting[string](t, grafana, source, "$.datasources[0].jsonData.timeInterval") ==
			setting[string](t, prometheus, prometheus.option("--config.file"), "$.global.scrape_interval"),
		"load the dashboard's folder": strings.HasPrefix(home, setting[string](t, grafana, provider, "$.providers[0].options.path")+"/"),
		"open at the dashboard":       setting[string](t, grafana, home, "$.uid") == "ringbus",
	})
}

func TestComposeGivesTheGPUTheHeavyStage(t *testing.T) {
	t.Parallel()
	containers := readCompose(t, "gpu")
	gpu := containers["heavy-gpu"]
	devices := gpu.Deploy.Resources.Reservations.Devices
	_, byDefault := readCompose(t, "")[gpu.Name]
	wantEach(t, gpu.Name, map[string]bool{
		"start only with its profile":  !byDefault,
		"reserve an NVIDIA card":       len(devices) == 1 && devices[0].Driver == "nvidia" && slices.Contains(devices[0].Capabilities, "gpu"),
		"run all of the stage on CUDA": gpu.option("--stage") == "heavy" && gpu.option("--backend") == "cuda" && gpu.option("--max-partitions") == "",
		"have worker-cuda":             gpu.image.hasProgram("worker-cuda"),
		"have its release's NVRTC":     gpu.image.installs("cuda-nvrtc-" + strings.ReplaceAll(firstGroup(t, `:(\d+\.\d+)`, gpu.image.base), ".", "-")),
	})
	for _, c := range running(containers, "worker") {
		wantEach(t, c.Name, map[string]bool{"accept no halt in advance": !strings.Contains(strings.Join(c.Command, " "), "--accept-")})
		if rival := c.Name != gpu.Name && (c.option("--stage") == "" || slices.Contains(c.Command, "heavy")); rival {
			wantEach(t, c.Name, map[string]bool{
				"let the GPU's worker go first": startsAfter(containers, c.Name, gpu.Name),
			})
		}
	}
}

func TestComposeServersHaveTheMappingThatLintPrints(t *testing.T) {
	t.Parallel()
	containers := readCompose(t, "")
	standby, servers := containers["standby"], running(containers, "nats-server")
	printed, err := exec.Command("worker", "lint", standby.mounted(t, standby.option("run"))).CombinedOutput()
	if err != nil || strings.Contains(string(printed), "warning") || len(servers) != 3 {
		t.Fatalf("with %d servers, lint gives %v:\n%s", len(servers), err, printed)
	}
	mappings := firstGroup(t, `(?s)(mappings \{.*)`, string(printed))
	for _, c := range servers {
		text, err := os.ReadFile(c.mounted(t, c.option("--config")))
		must(t, err)
		wantEach(t, c.Name, map[string]bool{fmt.Sprint("have ", mappings): strings.Contains(string(text), mappings)})
	}
}
