package model

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/compiler/model/onnx"
	"github.com/ringbus/ringbus/internal/compiler/model/program"
	"github.com/ringbus/ringbus/internal/compiler/model/trees"
)

// maxFileBytes is the largest model file, and also the largest message that protobuf can hold.
const maxFileBytes = 2 << 30

// treeReaders has the reader of each kind of file but ONNX, by the end of its name.
var treeReaders = map[string]func([]byte) (*trees.Model, error){
	".json": trees.ReadXGBoostJSON, ".ubj": trees.ReadXGBoostUBJSON, ".txt": trees.ReadLightGBM,
}

func extension(path string) string { return strings.ToLower(filepath.Ext(path)) }

// IsFile reports whether a path names a model, also one that must be exported before it can run.
func IsFile(path string) bool {
	ext := extension(path)
	return ext == ".onnx" || treeReaders[ext] != nil || foreignByName(ext) != nil
}

// Read compiles the model in a file, which messages call path. Weights in other files must be in folder.
func Read(file fs.File, path string, folder fs.FS, s Settings) (*Model, []Fault) {
	var found faults
	name := filepath.Base(path)
	data, err := readAll(file, extension(path))
	var g *program.Graph
	var warning, digest string
	weights := weightFiles{folder, map[string]bool{}}
	switch readTrees := treeReaders[extension(path)]; {
	case err != nil:
	case readTrees == nil:
		g, err = onnx.Read(data, onnx.Options{Shapes: s.Shapes, Constants: s.Constants, Folder: weights})
	default:
		g, warning, err = fromTrees(data, readTrees, &s, &found)
	}
	if err == nil {
		digest, err = weights.digest(data, s)
	}
	if err != nil {
		for line := range strings.Lines(err.Error()) {
			found.add("", "", "%s: %s", name, strings.TrimSpace(line))
		}
		return nil, found
	}
	m := newModel(name, path, g.Builder)
	m.warning, m.digest = warning, digest
	if m.bind(g, s, &found); found != nil {
		return nil, found
	}
	return m, nil
}

// readAll returns a file's bytes, unless its size or its start shows that it cannot run.
func readAll(file fs.File, ext string) ([]byte, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	head := make([]byte, min(info.Size(), headBytes))
	if _, err := io.ReadFull(file, head); err != nil {
		return nil, err
	}
	switch err := refuseForeign(head, ext); {
	case err != nil:
		return nil, err
	case info.Size() == 0:
		return nil, errors.New("the file is empty")
	case info.Size() > maxFileBytes:
		return nil, fmt.Errorf("the file has %d bytes, but a model file has at most %d GiB", info.Size(), maxFileBytes>>30)
	}
	data := make([]byte, info.Size())
	_, err = io.ReadFull(file, data[copy(data, head):])
	return data, err
}

// fromTrees reads a tree model. Its own names of features are the fields of its input, unless the pipeline lists others.
func fromTrees(data []byte, read func([]byte) (*trees.Model, error), s *Settings, found *faults) (g *program.Graph, warning string, err error) {
	for key, names := range map[string][]string{
		"shapes": slices.Collect(maps.Keys(s.Shapes)), "constants": slices.Collect(maps.Keys(s.Constants)), "carry": slices.Collect(maps.Keys(s.Carry)),
	} {
		if len(names) > 0 {
			found.add(key, "", "%s is for ONNX models, and has no effect on trees; remove it", key)
		}
	}
	s.Carry = nil
	m, err := read(data)
	if err != nil {
		return nil, "", err
	}
	if len(s.Inputs) == 0 && m.FeatureNames != nil {
		s.Inputs = map[string][]string{m.Inputs[0].Name: m.FeatureNames}
	}
	checkFeatureOrder(m, s.Inputs[m.Inputs[0].Name], found)
	return m.Graph, m.Warning, nil
}

// checkFeatureOrder refuses a list of fields that has one of the model's own names in the place of another.
func checkFeatureOrder(m *trees.Model, fields []string, found *faults) {
	if len(fields) != len(m.FeatureNames) {
		return
	}
	places := map[string]int{}
	for i, name := range m.FeatureNames {
		places[name] = i
	}
	for i, field := range fields {
		if at, own := places[field]; own && fields[at] != field {
			found.add("inputs", m.Inputs[0].Name, "%q is field %d of the list, but feature %d of the model; list the fields in the model's order, "+
				"or remove inputs to match them by name", field, i+1, at+1)
			return
		}
	}
}
