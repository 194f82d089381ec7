package child

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

// LayOut places each stage in memory as an empty set says, and returns a file with the tables of them all.
func LayOut(stages []executor.Stage, set executor.TableSet) (layouts []*executor.Layout, tables *os.File, tableBytes int, err error) {
	for _, stage := range stages {
		l, err := set.Layout(stage.Graph)
		if err != nil {
			return nil, nil, 0, executor.InStage(stage.Name, err)
		}
		layouts = append(layouts, l)
	}
	if tables, err = MemoryFile("tables", WholePages(set.Bytes)); err == nil {
		if err = fillTables(tables, &set, stages); err == nil {
			return layouts, tables, set.Bytes, nil
		}
		_ = tables.Close() // err is the cause
	}
	return nil, nil, 0, fmt.Errorf("making %d MiB of memory for tables and models, to share with the executor: %w", set.Bytes>>20, err)
}

// fillTables writes the file, and lets each model keep its weights only there.
func fillTables(file *os.File, set *executor.TableSet, stages []executor.Stage) error {
	for _, part := range set.Parts {
		if _, err := file.WriteAt(part.Data, int64(part.At)); err != nil {
			return err
		}
	}
	for _, stage := range stages {
		for i := range stage.Graph.Kernels {
			if p := stage.Graph.Kernels[i].Def.Program; p != nil {
				if err := p.ShareData(file, int(set.Place(p.Data))); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// WholePages rounds a size up to at least one whole page.
func WholePages(bytes int) int { return shm.Align(max(bytes, 1), os.Getpagesize()) }

// MemoryFile returns a file of zeros that lives in memory and cannot grow.
func MemoryFile(purpose string, bytes int) (*os.File, error) {
	descriptor, err := unix.MemfdCreate("ringbus-"+purpose, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(descriptor), purpose)
	if err = file.Truncate(int64(bytes)); err == nil {
		_, err = unix.FcntlInt(uintptr(descriptor), unix.F_ADD_SEALS, unix.F_SEAL_GROW)
	}
	if err != nil {
		_ = file.Close() // nothing was written
		return nil, err
	}
	return file, nil
}

// SharedMemory returns a file of zeros that a child can map, and its mapping here. Either keeps the memory alive.
func SharedMemory(purpose string, bytes int) (file *os.File, memory shm.Memory, err error) {
	if file, err = MemoryFile(purpose, WholePages(bytes)); err == nil {
		if memory, err = unix.Mmap(int(file.Fd()), 0, WholePages(bytes), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err == nil {
			return file, memory, nil
		}
		_ = file.Close() // nothing was written
	}
	return nil, nil, fmt.Errorf("making %d MiB of memory for %s, to share with the executor: %w", bytes>>20, purpose, err)
}

// NewEventFD returns an eventfd, with which one process wakes another.
func NewEventFD() (*os.File, error) {
	descriptor, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("making the executor's eventfd: %w", err)
	}
	return os.NewFile(uintptr(descriptor), "eventfd"), nil
}
