// Package scaffold writes the Go module that "worker new" starts a user with.
package scaffold

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
	"golang.org/x/mod/semver"

	"github.com/ringbus/ringbus/config"
)

//go:embed testdata/starter
var starter embed.FS

// The starter lies in testdata so that its test is no part of this module's own.
const starterDir = "testdata/starter"

// Project is what was written.
type Project struct {
	Dir      string   `json:"dir"`
	Pipeline string   `json:"pipeline"`
	Files    []string `json:"files"`

	// Ringbus is the folder that go.mod points to. If it is empty, go.mod
	// names a published version instead, and go.sum is left to "go mod tidy".
	Ringbus string `json:"ringbus,omitempty"`
}

// Write fills the folder dir. ringbus is a copy of this module to build on; if it is empty, one is looked for.
// If any of the files exists already, or cannot be written, none is left behind.
func Write(dir, ringbus string) (Project, error) {
	if dir == "" {
		return Project{}, errors.New("the folder's name is empty; write . for the current one")
	}
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return Project{}, err
	}
	p := Project{Dir: filepath.Clean(dir), Pipeline: nameFor(filepath.Base(absolute))}
	if p.Ringbus, err = locate(ringbus); err != nil {
		return Project{}, err
	}
	files, err := moduleFiles(modulePrefix+p.Pipeline, p.Ringbus)
	if err != nil {
		return Project{}, err
	}
	entries, _ := starter.ReadDir(starterDir) // what is embedded can be read
	for _, entry := range entries {
		text, _ := starter.ReadFile(starterDir + "/" + entry.Name())
		// In quotes, or YAML would read a pipeline named null as having no name.
		files[entry.Name()] = bytes.Replace(text, []byte("name: starter"), []byte("name: "+strconv.Quote(p.Pipeline)), 1)
	}
	files["pipeline.schema.json"] = []byte(config.Schema())
	p.Files = slices.Sorted(maps.Keys(files))
	return p, p.create(files)
}

const modulePrefix = "example.com/"

var notInName = regexp.MustCompile(`[^a-z0-9_]+`)

// nameFor makes a folder's name one that suits both a pipeline and a module.
func nameFor(folder string) string {
	name := notInName.ReplaceAllString(strings.ToLower(folder), "-")
	name = strings.Trim(name[:min(len(name), 64)], "-")
	if module.CheckPath(modulePrefix+name) != nil || name == "vendor" { // such as con, v1 or nothing
		return "pipeline"
	}
	return name
}

func (p Project) create(files map[string][]byte) error {
	for _, name := range p.Files {
		if _, err := os.Lstat(filepath.Join(p.Dir, name)); err == nil {
			return fmt.Errorf("%s already exists, so nothing was written; name a new folder", filepath.Join(p.Dir, name))
		}
	}
	if err := os.MkdirAll(p.Dir, 0o777); err != nil {
		return err
	}
	var created []string
	for _, name := range p.Files {
		file, err := os.OpenFile(filepath.Join(p.Dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if err == nil {
			created = append(created, file.Name())
			_, err = file.Write(files[name])
			err = errors.Join(err, file.Close())
		}
		if err != nil {
			for _, path := range created {
				err = errors.Join(err, os.Remove(path))
			}
			return err
		}
	}
	return nil
}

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
