package snapshot

import (
	"errors"
	"slices"

	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// addLongKey keeps the long key that a field stands for.
func (k *Kernel) addLongKey(field *shm.KeyField, key []byte) {
	if k.State.LongKeys == nil {
		k.State.LongKeys = shm.LongKeys{}
	}
	k.State.LongKeys[field.Digest()] = key
}

// encodeLongKeys goes by the order of the entries, so that equal states give equal bytes.
func (k *Kernel) encodeLongKeys() (data []byte) {
	for field := range k.State.LongKeyFields(k.stride()) {
		key := k.State.LongKeys.Key(field)
		data = append(append(data, byte(len(key))), key...)
	}
	return data
}

func (k *Kernel) decodeLongKeys(data []byte) error {
	var field shm.KeyField
	for len(data) > 0 {
		end := 1 + int(data[0])
		if end > len(data) || data[0] <= ring.MaxText {
			return errors.New("its long keys are malformed")
		}
		field.Set(data[1:end])
		k.addLongKey(&field, slices.Clone(data[1:end])) // or one key that lives on would keep them all in memory
		data = data[end:]
	}
	return nil
}

// hasLongKeys reports whether an entry or a held record has a long key. A forgotten entry counts, since it keeps its digest.
func (s *Snapshot) hasLongKeys() bool {
	for _, k := range s.Kernels {
		for i := range k.Len() {
			if k.Entry(i).field().IsLong() {
				return true
			}
		}
	}
	return slices.ContainsFunc(s.Sorter.Held, func(h Held) bool { return len(h.Key) > ring.MaxText })
}
