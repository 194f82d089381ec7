package codec

// Refuses reports whether a payload's first record is one that the input cannot decode. It allocates, so it is for failures only.
func (in *Input) Refuses(payload []byte) bool {
	d, slots := in.NewDecoder(), in.NewSlots()
	d.Reset(payload)
	return d.More() && d.Next(slots) != nil
}

// NewSlots returns room for one record of each view, as [Decoder.Next] takes it.
func (in *Input) NewSlots() [][]byte {
	slots := make([][]byte, len(in.sizes))
	for i, size := range in.sizes {
		slots[i] = make([]byte, size)
	}
	return slots
}
