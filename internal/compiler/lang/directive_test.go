package lang_test

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ringbus/ringbus/internal/compiler/lang"
)

func loadWithDirective(options, fields string) (*lang.Kernel, error) {
	file, err := lang.Load("k.go", []byte(`package k

import "github.com/ringbus/ringbus/ringkernel/ring"

type In struct{ `+fields+` }

//ring:kernel `+options+"\r\n"+`type K struct{}

func (k *K) OnIn(c *ring.Context, in *In) {}
`))
	if err != nil {
		return nil, err
	}
	return file.Kernels[0], nil
}

func TestADirectiveAsPeopleWriteIt(t *testing.T) {
	want := lang.Options{
		Mode: lang.Event, Processing: lang.Batch, Linger: time.Millisecond, InputQueue: 64, OutputQueue: 1000, MaxInputBytes: 2048,
		Backends: []string{"cuda", "go"}, Domain: "general", Timestamps: true, CUDA: "fast.cu",
	}
	for _, options := range []string{
		"mode=event processing=batch input_queue=64 queue=1000 max_input_bytes=2048 backends=cuda,go timestamps=true cuda=fast.cu",
		"mode=event,  processing=batch,\tqueue=1_000, input_queue=64, max_input_bytes=2KiB, backends=[cuda, go], timestamps, cuda=\"fast.cu\" // mode=persistent",
	} {
		k, err := loadWithDirective(options, "")
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, k.Options); diff != "" {
			t.Errorf("%s (-want +got):\n%s", options, diff)
		}
	}
}

func TestWhatADirectiveRefuses(t *testing.T) {
	for options, want := range map[string]string{
		"mode = event":               "mode has no value; write mode=VALUE",
		"mode: event":                "mode has no value; write mode=VALUE",
		"mode=evnt":                  `mode cannot be "evnt"; did you mean event?`,
		"mode=event mode=persistent": "mode is set twice",
		"lingre=1ms":                 "did you mean linger?",
		"max-batch=5":                `unknown option "max-batch"; did you mean max_batch?`,
		"backends=cuda, go":          `unknown option "go"`,
		"messaging=nccl":             "give each GPU a stage",
		"max_iterations=4":           "max_iterations has no effect",
		"domain=actor linger=1ms":    "linger has no effect",
		"subscribes=readings":        "a directive can link only to kernels",
		"publishes=kernel:next":      "needs exactly one output port, but K has 0",
	} {
		if _, err := loadWithDirective(options, ""); err == nil || !strings.HasPrefix(err.Error(), "k.go:") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", options, err, want)
		}
	}
}

func TestTheDeletedTag(t *testing.T) {
	k, err := loadWithDirective("", "Gone bool `ring:\"deleted\"`")
	if err != nil {
		t.Fatal(err)
	}
	if f := k.Inputs[0].Record.Fields[0]; !f.Deleted || f.Name != "" {
		t.Errorf("the field is %+v", f)
	}
	for field, want := range map[string]string{
		"Gone int `ring:\"deleted\"`":       "must be a bool, not int",
		"Gone bool `ring:\"deleted=true\"`": "takes default=, len=, present=, deleted",
	} {
		if _, err := loadWithDirective("", field); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", field, err, want)
		}
	}
}

func TestADeviceHandlerHoweverItIsSaved(t *testing.T) {
	for _, saved := range []string{"a\nb", "\ufeffa\r\nb", "\xff\xfea\x00\r\x00\n\x00b\x00"} {
		if text, err := lang.DeviceText([]byte(saved)); text != "a\nb" || err != nil {
			t.Errorf("%q gives %q, %v", saved, text, err)
		}
	}
	if _, err := lang.DeviceText([]byte("\x7fELF\x02\x00")); err == nil {
		t.Error("a compiled file is taken as source")
	}
}
