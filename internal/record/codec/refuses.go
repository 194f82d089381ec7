package codec

// Refuses reports whether a payload's first record is one that the input cannot decode. It allocates, so it is for failures only.
func (in *Input) Refuses(payload []byte) bool {
	d, slots := in.NewDecoder(), in.newSlots()
	d.Reset(payload)
	return d.More() && d.Next(slots) != nil
}

func (in *Input) newSlots() [][]byte {
	slots := make([][]byte, len(in.sizes))
	for i, size := range in.sizes {
		slots[i] = make([]byte, size)
	}
	return slots
}
