package model

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
)

// A model's digest stands for what its user gave, and not for the program, which a later release may lay out otherwise.
// Durable pipelines store it, so its form must never change.

func digestOf(data []byte, settings string) string {
	sum := sha256.New()
	fmt.Fprintf(sum, "%q\n", settings)
	sum.Write(data)
	return hex.EncodeToString(sum.Sum(nil)[:8])
}

// weightFiles is a model's folder, which notes the files that are opened in it.
type weightFiles struct {
	fs.FS
	opened map[string]bool
}

func (w weightFiles) Open(name string) (fs.File, error) {
	w.opened[name] = true
	return w.FS.Open(name)
}

// Stat keeps a file that is only looked at from being opened.
func (w weightFiles) Stat(name string) (fs.FileInfo, error) { return fs.Stat(w.FS, name) }

// digest returns that of a model's file, with its weights' files and its settings. Its inputs are part of its fields.
func (w weightFiles) digest(data []byte, s Settings) (string, error) {
	settings := fmt.Append(nil, s.Shapes, s.Constants, s.Carry)
	for _, name := range slices.Sorted(maps.Keys(w.opened)) {
		file, err := w.FS.Open(name)
		if err != nil {
			return "", err
		}
		sum := sha256.New()
		_, err = io.Copy(sum, file)
		if _ = file.Close(); err != nil { // it was only read
			return "", err
		}
		settings = hex.AppendEncode(settings, sum.Sum(nil))
	}
	return digestOf(data, string(settings)), nil
}
