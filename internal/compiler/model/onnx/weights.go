package onnx

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"math"
	"path"
	"strconv"
	"strings"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
	"github.com/ringbus/ringbus/internal/record/schema"
)

// constant returns a stored tensor's value. Each is converted once, however often its graph is compiled.
func (c *compiler) constant(t *storedTensor) value {
	if v, converted := c.constants[t]; converted {
		return v
	}
	v, shape := value{element: t.element}, shapeOf(t.dims)
	switch held, n := t.element.held(), program.Elements(shape); {
	case t.element == typeString:
		if len(t.texts) != n {
			program.Failf("%d texts do not fill the shape %v", len(t.texts), shape)
		}
		v.tensor, v.labels = c.count(n).Reshape(shape...), t.texts
	case t.external:
		v.tensor = c.fromBytes(t.element, c.externalData(t.where, n*elementTypes[t.element].size), shape)
	case len(t.raw) > 0:
		v.tensor = c.fromBytes(t.element, t.raw, shape)
	case t.element == typeFloat:
		v.tensor = program.Constant(c.Builder, t.floats, shape...)
	case held == program.Float64:
		v.tensor = program.Constant(c.Builder, t.doubles, shape...)
	default:
		v.tensor = c.fromBits(t.element, len(t.ints), func(i int) int64 { return t.ints[i] }, shape)
	}
	c.constants[t] = v
	return v
}

// shapeOf fails for dimensions that no tensor may have.
func shapeOf[T int | int64](dims []T) []int {
	if len(dims) > maxRank {
		program.Failf("a tensor has %d axes, and may have %d", len(dims), maxRank)
	}
	shape := convert(len(dims), func(i int) int { return int(dims[i]) })
	program.Elements(shape)
	return shape
}

// convert returns the list whose element i is element(i).
func convert[T any](n int, element func(i int) T) []T {
	list := make([]T, n)
	for i := range list {
		list[i] = element(i)
	}
	return list
}

func (c *compiler) fromBytes(e elementType, raw []byte, shape []int) tensor {
	n, size := program.Elements(shape), elementTypes[e].size
	if len(raw) != n*size {
		program.Failf("%d bytes do not fill the shape %v with %v", len(raw), shape, e)
	}
	switch e {
	case typeFloat:
		return program.Constant(c.Builder, convert(n, func(i int) float32 { return math.Float32frombits(binary.LittleEndian.Uint32(raw[4*i:])) }), shape...)
	case typeDouble:
		return program.Constant(c.Builder, convert(n, func(i int) float64 { return math.Float64frombits(binary.LittleEndian.Uint64(raw[8*i:])) }), shape...)
	}
	return c.fromBits(e, n, func(i int) int64 {
		var word [8]byte
		copy(word[:], raw[i*size:][:size])
		return int64(binary.LittleEndian.Uint64(word[:]))
	}, shape)
}

// fromBits converts integers, bools and floats of 16 bits.
func (c *compiler) fromBits(e elementType, n int, bits func(i int) int64, shape []int) tensor {
	switch e {
	case typeFloat16:
		return program.Constant(c.Builder, convert(n, func(i int) float32 { return schema.FromFloat16(uint16(bits(i))) }), shape...)
	case typeBFloat16:
		return program.Constant(c.Builder, convert(n, func(i int) float32 { return math.Float32frombits(uint32(bits(i)) << 16) }), shape...)
	case typeBool:
		return program.Constant(c.Builder, convert(n, func(i int) int64 { return min(e.wrap(bits(i)), 1) }), shape...)
	}
	return program.Constant(c.Builder, convert(n, func(i int) int64 { return e.wrap(bits(i)) }), shape...)
}

// externalData reads a tensor's bytes from a file in the model's folder.
func (c *compiler) externalData(where map[string]string, size int) []byte {
	name := where["location"]
	if !fs.ValidPath(strings.TrimPrefix(name, "./")) || strings.ContainsAny(name, `\:`) {
		program.Failf("its data is in %.80q, which is not inside the model's folder", name)
	}
	offset, badOffset := strconv.ParseUint(cmp.Or(where["offset"], "0"), 10, 62)
	length, badLength := strconv.Atoi(cmp.Or(where["length"], strconv.Itoa(size)))
	if badOffset != nil || badLength != nil || length != size {
		program.Failf("its data has the offset %.24q and the length %.24q, but takes %d bytes", where["offset"], where["length"], size)
	}
	if c.fileBytes += int64(size); c.fileBytes > maxFileBytes {
		program.Failf("the model and its weights take more than %d GiB", maxFileBytes>>30)
	}
	data, err := c.readRange(path.Clean(name), int64(offset), int64(size))
	if err != nil {
		program.Failf("its data in %.80q cannot be read: %v", name, err)
	}
	return data
}

func (c *compiler) readRange(name string, offset, size int64) ([]byte, error) {
	folder := c.options.Folder
	if folder == nil {
		return nil, errors.New("the model is in no folder")
	}
	info, err := fs.Stat(folder, name) // before it is opened, since opening a pipe would wait
	switch c.bytesRead[name] += size; {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, errors.New("it is not a regular file")
	case offset+size > info.Size():
		return nil, errors.New("the file is cut short")
	case c.bytesRead[name] > 4*info.Size(): // tensors may share data, but a small file must not fill the memory
		return nil, errors.New("the model's tensors overlap in it too often")
	}
	file, err := folder.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // it is only read
	if seeker, can := file.(io.Seeker); can {
		_, err = seeker.Seek(offset, io.SeekStart)
	} else {
		_, err = io.CopyN(io.Discard, file, offset)
	}
	if err != nil {
		return nil, err
	}
	data := make([]byte, size)
	_, err = io.ReadFull(file, data)
	return data, err
}
