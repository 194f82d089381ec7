package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/klauspost/compress/zstd"
)

// packKit archives the kit: the programs, data and compiled kernels that the steps need. The compression window spans
// several programs, because they have most of their code in common.
func packKit(folder, path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	packed, _ := zstd.NewWriter(file, zstd.WithEncoderLevel(zstd.SpeedBestCompression), zstd.WithWindowSize(128<<20)) // only an option can fail
	cmd := exec.Command("tar", "-C", folder, "--sort=name", "-c", ".")
	cmd.Stdout, cmd.Stderr = packed, os.Stderr
	return errors.Join(cmd.Run(), packed.Close(), file.Close())
}

// unpackKit decompresses in this program, since the machine may have no zstd.
func unpackKit(path, folder string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	unpacked, _ := zstd.NewReader(bytes.NewReader(data)) // only an option can fail
	defer unpacked.Close()
	cmd := exec.Command("tar", "-C", folder, "--no-same-owner", "-x")
	cmd.Stdin, cmd.Stderr = unpacked, os.Stderr
	return cmd.Run()
}

// A long log keeps only its start and its end, so that a step which floods it leaves a tarball that can be sent.
const logStartBytes, logEndBytes = 1 << 20, 4 << 20

// packLogs replaces the tarball, in one step, with the summary and the logs so far.
func (c *check) packLogs() error {
	if err := os.WriteFile(filepath.Join(c.logs(), "summary.txt"), []byte(c.summary()), 0o600); err != nil {
		return err
	}
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipped)
	logs, err := os.ReadDir(c.logs())
	for _, log := range logs {
		text, readErr := os.ReadFile(filepath.Join(c.logs(), log.Name()))
		if len(text) > logStartBytes+logEndBytes {
			text = slices.Concat(text[:logStartBytes], []byte("\n[the middle of this log is left out]\n"), text[len(text)-logEndBytes:])
		}
		err = errors.Join(err, readErr, archive.WriteHeader(&tar.Header{Name: log.Name(), Mode: 0o644, Size: int64(len(text)), ModTime: time.Now().Truncate(time.Second)}))
		_, _ = archive.Write(text) // Close reports a failure
	}
	if err := errors.Join(err, archive.Close(), zipped.Close(), os.WriteFile(c.tarball+".part", packed.Bytes(), 0o666)); err != nil {
		return err
	}
	return os.Rename(c.tarball+".part", c.tarball)
}
