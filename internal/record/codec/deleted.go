package codec

import "github.com/ringbus/ringbus/internal/record/schema"

// deletion returns the record that stands for a delete: zero, but for the fields that mark one.
func deletion(t *schema.Type) []byte {
	record := make([]byte, t.Size)
	markDeleted(record, t)
	return record
}

func markDeleted(record []byte, t *schema.Type) {
	for _, f := range t.Fields {
		if f.Deleted {
			record[f.Offset] = 1
		} else if f.Type.Kind == schema.Struct {
			markDeleted(record[f.Offset:], f.Type)
		}
	}
}

// Delete fills slots as Next does, for a message that says that its key was deleted. Keep then finds no fields.
func (d *Decoder) Delete(slots [][]byte) {
	for i, record := range d.in.deletions {
		copy(slots[i], record)
	}
	clear(d.kept)
}
