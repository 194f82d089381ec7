package watch

import (
	"errors"

	"golang.org/x/sys/unix"
)

// openForWriting reports whether some process has a file open for writing, which is when Linux refuses a read lease on it.
// It cannot tell for another user's file.
func openForWriting(path string) bool {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(fd) }()
	if _, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK); err == nil {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK) // a child that is being started may hold a copy of fd
	}
	return errors.Is(err, unix.EAGAIN)
}
