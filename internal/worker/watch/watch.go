// Package watch tells when the files that a pipeline was read from have changed, and are whole again.
//
// It watches folders and not files, since editors and Kubernetes put a new file or link in the old one's place. An event is only a
// reason to look: what counts is whether a path still leads to the file that was read. It also looks at intervals, for file systems
// that send no events.
package watch

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
)

const (
	quietPeriod  = 300 * time.Millisecond // for which the files must stay as they are
	pollInterval = 2 * time.Second
	writerLimit  = time.Minute // for which a program that has a file open for writing is waited for
	longestRetry = 30 * time.Second
)

// Files remembers which files were read last, and as what. The zero value is ready, and it is safe for concurrent use.
type Files struct {
	mu      sync.Mutex
	read    states
	written bool // one of them has been written since, which its size and time may not show
}

// states has what each path led to, or nil if that was nothing.
type states map[string]os.FileInfo

func stat(path string) os.FileInfo {
	info, _ := os.Stat(path) // the reader reports the error
	return info
}

// again returns what the same paths lead to now.
func (s states) again() states {
	now := states{}
	for path := range s {
		now[path] = stat(path)
	}
	return now
}

// changed returns a path that no longer leads to the same content, or "".
func (s states) changed() string {
	for path, was := range s {
		is := stat(path)
		if (was == nil) != (is == nil) || is != nil && (!os.SameFile(was, is) || was.Size() != is.Size() || !was.ModTime().Equal(is.ModTime()) || was.Mode() != is.Mode()) {
			return path
		}
	}
	return ""
}

// Read calls read, which must call beforeOpen for each file. From the second time on, it fails if a file changes meanwhile, or is a pipe.
func (f *Files) Read(read func(beforeOpen func(path string)) error) error {
	f.mu.Lock()
	before := f.read
	f.written = false
	f.mu.Unlock()
	for path := range before {
		if now := stat(path); now != nil && !now.Mode().IsRegular() && !now.IsDir() {
			f.remember(before.again())
			return fmt.Errorf("%s is no regular file, so it cannot be read again", path)
		}
	}
	opened := states{}
	err := read(func(path string) {
		if _, again := opened[path]; !again {
			opened[path] = stat(path)
		}
	})
	f.remember(opened)
	if path := opened.changed(); path != "" && before != nil {
		return fmt.Errorf("%s changed while it was being read; reload again once it is written", path)
	}
	return err
}

func (f *Files) remember(read states) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.read = read
}

// look returns the files that were read, as they are now, and whether they have changed since.
func (f *Files) look() (now states, changed bool) {
	f.mu.Lock()
	read, written := f.read, f.written
	f.mu.Unlock()
	return read.again(), written || read.changed() != ""
}

func (f *Files) changed() bool {
	_, changed := f.look()
	return changed
}

// Watch calls reload whenever the files have changed since they were read and then come to rest, until ctx ends.
// reload must read them through f. It is called again, less and less often, for as long as it asks for that.
func (f *Files) Watch(ctx context.Context, log *slog.Logger, reload func(context.Context) (again bool)) {
	w := &watcher{Files: f, log: log}
	var err error
	if w.events, err = fsnotify.NewWatcher(); err != nil {
		log.Warn("cannot be told of changes to files, so they are only checked at intervals", "interval", pollInterval.String(), "cause", err)
	} else {
		defer func() { _ = w.events.Close() }()
	}
	for retry := time.Duration(0); ctx.Err() == nil; {
		now, changed := f.look()
		w.follow(now)
		switch {
		case !changed && retry == 0:
			w.wait(ctx, now, pollInterval)
		case !changed && w.wait(ctx, now, retry):
		case !w.awaitRest(ctx):
		case retry == 0 && !f.changed(): // another trigger has had them read meanwhile
		case reload(ctx):
			retry = min(max(2*retry, time.Second), longestRetry)
		default:
			retry = 0
		}
	}
}

type watcher struct {
	*Files
	log    *slog.Logger
	events *fsnotify.Watcher // nil if there is none to be had
	names  []string          // of the files, and of what their links lead to
}

// follow watches the folders of some files, and no others. A folder that cannot be watched is still polled.
func (w *watcher) follow(files states) {
	w.names = nil
	for path := range files {
		absolute, _ := filepath.Abs(path)
		w.names = append(w.names, absolute)
		if target, err := filepath.EvalSymlinks(absolute); err == nil {
			w.names = append(w.names, target)
		}
	}
	if w.events == nil {
		return
	}
	folders := map[string]bool{}
	for _, name := range w.names {
		folders[filepath.Dir(name)] = true
	}
	for _, folder := range w.events.WatchList() {
		if !folders[folder] {
			_ = w.events.Remove(folder)
		}
		delete(folders, folder)
	}
	for folder := range folders {
		_ = w.events.Add(folder)
	}
}

// wait returns after some time or, with true, once the files are no longer as given.
func (w *watcher) wait(ctx context.Context, from states, limit time.Duration) (happened bool) {
	var events <-chan fsnotify.Event
	var failures <-chan error
	if w.events != nil {
		events, failures = w.events.Events, w.events.Errors
	}
	for due := time.After(limit); ; {
		select {
		case e := <-events:
			if e.Has(fsnotify.Write) && slices.Contains(w.names, e.Name) {
				w.mu.Lock()
				w.written = true
				w.mu.Unlock()
				return true
			}
			if !e.Has(fsnotify.Write) && from.changed() != "" { // a log in the same folder costs no look
				return true
			}
		case <-failures: // events were lost, and polling makes up for them
		case <-due:
			return false
		case <-ctx.Done():
			return true
		}
	}
}

// awaitRest reports, after a quiet period, that the files have stayed as they were and that nobody is still writing one.
func (w *watcher) awaitRest(ctx context.Context) bool {
	for began := time.Now(); ; {
		now, _ := w.look()
		w.follow(now)
		if w.wait(ctx, now, quietPeriod) || now.changed() != "" {
			return false
		}
		paths := slices.Sorted(maps.Keys(now))
		i := slices.IndexFunc(paths, openForWriting)
		if i < 0 {
			return true
		}
		if time.Since(began) > writerLimit {
			w.log.Warn("a file is still open for writing, and is read all the same", "file", paths[i], "after", writerLimit.String())
			return true
		}
	}
}
