package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// selectContext makes a context named plant the selected one, and returns the variable that leads to it.
func selectContext(t *testing.T, settings map[string]string) string {
	home := t.TempDir()
	must(t, os.MkdirAll(filepath.Join(home, "nats", "context"), 0o700))
	must(t, os.WriteFile(filepath.Join(home, "nats", "context.txt"), []byte("plant"), 0o600))
	must(t, os.WriteFile(filepath.Join(home, "nats", "context", "plant.json"), mustGet(json.Marshal(settings)), 0o600))
	return "XDG_CONFIG_HOME=" + home
}

const loginWithheld = `worker: .*the login of the context "plant" is not sent.*both --context and --server as flags`

// The other server would accept each login, so a worker that it refuses has not sent it.
func TestEachKindOfLoginGoesOnlyToItsContextsServers(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	op, ca := newOperator(), certify(nil, "ca", time.Hour)
	ann, cert, caFile := op.issue(time.Hour), certify(ca, "ann", time.Hour), writeFile(t, "ca.pem", ca.pemText)
	for name, c := range map[string]struct {
		config string
		login  map[string]string
	}{
		"password": {annConfig, map[string]string{"user": "ann", "password": "xyzzy"}},
		"token":    {`authorization {token: xyzzy}`, map[string]string{"token": "xyzzy"}},
		"creds":    {op.config, map[string]string{"creds": writeFile(t, "ann.creds", ann.creds)}},
		"jwt":      {op.config, map[string]string{"user_jwt": ann.jwt, "user_seed": ann.seed}},
		"nkey":     {"authorization {users: [{nkey: " + ann.public + "}]}", map[string]string{"nkey": writeFile(t, "ann.nk", ann.seed)}},
		"certificate": {
			certify(ca, "server", time.Hour).serverConfig(t, fmt.Sprintf("ca_file: %q, verify: true", caFile)),
			map[string]string{"ca": caFile, "cert": writeFile(t, "cert.pem", cert.pemText), "key": writeFile(t, "key.pem", cert.pemKey)},
		},
	} {
		t.Run(name, func(t *testing.T) {
			own, other := serveSecured(t, c.config).url(), serveSecured(t, c.config).url()
			c.login["url"] = own
			try(t, []string{selectContext(t, c.login)}, works("own", "--server", own), fails("other", loginWithheld, "--server", other))
		})
	}
}

func TestOnlyTwoFlagsSendAContextsLoginToAnotherServer(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	own, other := serveSecured(t, annConfig).url(), serveSecured(t, annConfig).url()
	home := selectContext(t, map[string]string{"url": own, "user": "ann", "password": "xyzzy"})
	try(t, []string{home},
		works("two flags", "--context", "plant", "--server", other),
		works("a password of its own", "--server", other, "NATS_PASSWORD=xyzzy"),
		works("a server that needs no login", "--server", serveSecured(t, "").url()),
		fails("selected", loginWithheld, "NATS_URL="+other),
		fails("an empty name", loginWithheld, "--context=", "--server", other),
		fails("the server in a variable", loginWithheld, "--context", "plant", "NATS_URL="+other),
		fails("the context in a variable", loginWithheld, "NATS_CONTEXT=plant", "--server", other),
		fails("one of two servers", loginWithheld, "--server", own+","+other),
	)
	ctl := exec.Command("worker", "ctl", "status", "--server", other)
	ctl.Env = slices.Concat(workerCommand("").Env, []string{home})
	if printed, _ := ctl.CombinedOutput(); !strings.Contains(string(printed), "is not sent") {
		t.Errorf("ctl printed %s", printed)
	}
}
