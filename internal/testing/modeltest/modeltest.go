// Package modeltest holds small models whose results can be worked out by hand. The script make.py says what each computes.
package modeltest

import (
	"embed"
	"io/fs"
	"os"
	"testing"
)

//go:embed files
var files embed.FS

// Files holds the models.
var Files, _ = fs.Sub(files, "files") // the name is valid

// Folder returns a new folder that holds the models.
func Folder(tb testing.TB) string {
	tb.Helper()
	dir := tb.TempDir()
	if err := os.CopyFS(dir, Files); err != nil {
		tb.Fatal(err)
	}
	return dir
}
