package streamreader

import "sync/atomic"

// unfetched is how many matching messages the server has not yet sent. The zero value is unknown.
type unfetched struct{ plusOne atomic.Uint64 }

func (u *unfetched) store(count uint64) { u.plusOne.Store(count + 1) }
func (u *unfetched) forget()            { u.plusOne.Store(0) }

func (u *unfetched) load() (count uint64, known bool) {
	stored := u.plusOne.Load()
	return max(stored, 1) - 1, stored > 0
}
