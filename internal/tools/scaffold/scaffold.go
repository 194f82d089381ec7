// Package scaffold writes the Go module that "worker new" starts a user with.
package scaffold

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/mod/module"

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
	if err := addStarter(files, p.Pipeline); err != nil {
		return Project{}, err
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

func addStarter(files map[string][]byte, name string) error {
	return fs.WalkDir(starter, starterDir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := starter.ReadFile(path)
		// In quotes, or YAML would read a pipeline named null as having no name.
		files[entry.Name()] = bytes.Replace(text, []byte("name: starter"), []byte("name: "+strconv.Quote(name)), 1)
		return err
	})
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
