package scaffold

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
	"golang.org/x/mod/semver"
)

const (
	ringbusPath = "github.com/ringbus/ringbus"
	goVersion   = "1.26.0" // the least that Ringbus builds with
)

// locate returns the absolute path of the copy of Ringbus to build on, or "" for a published version.
// With none named, a worker that was not downloaded as a module takes the clone that it was built from, or is run in.
func locate(named string) (string, error) {
	if named != "" {
		if !holdsRingbus(named) {
			return "", fmt.Errorf("%s is not a copy of Ringbus; give the folder whose go.mod declares %s", named, ringbusPath)
		}
		return filepath.Abs(named)
	}
	if thisModule().Sum != "" {
		return "", nil
	}
	_, thisFile, _, _ := runtime.Caller(0)
	working, _ := os.Getwd() // with none, there is just no clone around it
	for _, dir := range []string{filepath.Dir(thisFile), working} {
		for ; filepath.IsAbs(dir) && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			if holdsRingbus(dir) {
				return dir, nil
			}
		}
	}
	return "", nil
}

func holdsRingbus(dir string) bool {
	text, err := os.ReadFile(filepath.Join(dir, "go.mod"))
	return err == nil && modfile.ModulePath(text) == ringbusPath
}

func thisModule() debug.Module {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Path == ringbusPath {
		return info.Main
	}
	return debug.Module{}
}

// moduleFiles returns go.mod and, for a local copy of Ringbus, go.sum.
func moduleFiles(path, ringbus string) (files map[string][]byte, err error) {
	files = map[string][]byte{}
	mod := new(modfile.File)
	if err := errors.Join(mod.AddModuleStmt(path), mod.AddGoStmt(goVersion)); err != nil {
		return nil, err
	}
	if version := thisModule().Version; ringbus != "" {
		files["go.sum"], err = buildOn(mod, ringbus)
	} else if semver.IsValid(version) && semver.Build(version) == "" { // not (devel), nor +dirty
		err = mod.AddRequire(ringbusPath, version)
	}
	if err != nil {
		return nil, err
	}
	mod.Cleanup()
	files["go.mod"], err = mod.Format()
	return files, err
}

// buildOn points mod to a copy of Ringbus, and gives it that copy's requirements and
// checksums. The go command then needs nothing beyond what building the copy downloaded.
func buildOn(mod *modfile.File, ringbus string) (sums []byte, err error) {
	path := filepath.Join(ringbus, "go.mod")
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	theirs, err := modfile.ParseLax(path, text, nil)
	if err != nil {
		return nil, err
	}
	required := []*modfile.Require{{Mod: module.Version{Path: ringbusPath, Version: "v0.0.0"}}}
	for _, r := range theirs.Require {
		required = append(required, &modfile.Require{Mod: r.Mod, Indirect: true})
	}
	mod.SetRequireSeparateIndirect(required)
	if theirs.Go != nil {
		err = mod.AddGoStmt(theirs.Go.Version)
	}
	if err := errors.Join(err, mod.AddReplace(ringbusPath, "", ringbus, "")); err != nil {
		return nil, err
	}
	return os.ReadFile(filepath.Join(ringbus, "go.sum"))
}
