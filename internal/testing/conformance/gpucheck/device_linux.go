package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// device comes before the chosen steps on a GPU.
var device = step{name: "device", seconds: 15, run: openDevice, essential: true}

// openDevice starts an idle executor, which names the device. It also keeps the driver loaded, which shortens every later start.
func openDevice(ctx context.Context, r *stepRun) error {
	replies, childEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = replies.Close() })()
	cmd := r.prepare("worker-cuda", "serve", "0")
	cmd.Env, cmd.ExtraFiles = append(cmd.Env, "CUDA_MODULE_LOADING=EAGER"), []*os.File{childEnd}
	if r.idleInput, err = cmd.StdinPipe(); err == nil {
		err = cmd.Start()
	}
	if err := errors.Join(err, childEnd.Close()); err != nil {
		return err
	}
	hello, err := bufio.NewReader(replies).ReadString('\n')
	if err != nil {
		return cmp.Or(context.Cause(ctx), errors.New("worker-cuda did not start"))
	}
	r.note, r.idleExecutor = strings.TrimSpace(hello), cmd.Process.Pid
	return nil
}

// findNVRTC puts the machine's NVRTC on the loader's path. It is too large to carry, and the probe is linked to it.
func findNVRTC() error {
	for _, name := range []string{"libnvrtc.so.13", "libnvrtc.so.12"} {
		// Its status says only that some folder is absent.
		found, _ := exec.Command("find", "-H", toolkit(), "/usr/local", "/opt", "-name", name, "-print", "-quit").Output()
		if len(found) > 0 {
			return os.Setenv("LD_LIBRARY_PATH", strings.TrimPrefix(os.Getenv("LD_LIBRARY_PATH")+":"+filepath.Dir(string(found)), ":"))
		}
	}
	return nil
}

func toolkit() string { return cmp.Or(os.Getenv("CUDA_HOME"), "/usr/local/cuda") }

// sanitizer runs some conformance tests with worker-cuda under compute-sanitizer's memory check.
func sanitizer(ctx context.Context, r *stepRun) error {
	tool, err := exec.LookPath("compute-sanitizer")
	if err != nil {
		tool, err = exec.LookPath(filepath.Join(toolkit(), "bin", "compute-sanitizer"))
	}
	if !r.precompiling {
		if r.backend != "cuda" || err != nil {
			return notRunError("it needs cuda, and compute-sanitizer")
		}
		wrapper := filepath.Join(r.temp, "worker-cuda")
		script := fmt.Sprintf("#!/bin/sh\nexec %q --error-exitcode 9 --log-file %q/$$-sanitizer.log %q \"$@\"\n", tool, r.temp, r.inKit("worker-cuda"))
		if err := os.WriteFile(wrapper, []byte(script), 0o700); err != nil {
			return err
		}
		r.env = append(r.env, "RINGBUS_CUDA_EXECUTOR="+wrapper)
	}
	err = r.command(ctx, "conformance.test", "-test.v", "-test.run=EffectIsStamped|FaultEndsOnly|LongStall")
	r.attachLogs()
	switch log := r.printed(); {
	case strings.Contains(strings.ToLower(log), "device not supported"):
		return notRunError("compute-sanitizer refuses this device")
	case err == nil && !strings.Contains(log, "ERROR SUMMARY: 0 errors"):
		return errors.New("compute-sanitizer did not report 0 errors")
	}
	return err
}
