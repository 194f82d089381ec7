package shm

import "unsafe"

// Each call of c.Log in a kernel's source has a queue of lines in the shared region, so that a noisy call takes no room
// from another. Unlike a ring it never makes its kernel wait: a line that finds it full is counted and dropped.

// LogSlots is the capacity of a queue of lines.
const LogSlots = 128

// LogQueue is the head of a queue. Its LogSlots lines follow.
type LogQueue struct {
	Tail    uint64 // stored with release order after the lines, and before the frontier that passes their origins
	Dropped uint64
	_       [LineBytes - 16]byte
	Cursor  uint64 // the outlet's
	_       [LineBytes - 8]byte
}

// LogLine is the head of a line. Its values follow.
type LogLine struct {
	Message Slot   // with the stamp of the handler's call
	Order   uint64 // it rises from line to line of one such call
}

// LogWriter is a kernel's end of a queue. The worker sets Queue. Handlers only add to Calls, and the rest changes between rounds.
type LogWriter struct {
	Queue         Address
	Lines         uint64 // a pointer to the first
	Calls, Room   uint64 // in the current round
	Tail, Dropped uint64
}

// LogStride returns the size of a line with its values.
func LogStride(valueBytes int) int { return int(unsafe.Sizeof(LogLine{})) + valueBytes }

// LogQueueBytes returns the size of a queue with its lines.
func LogQueueBytes(valueBytes int) int {
	return int(unsafe.Sizeof(LogQueue{})) + LogSlots*LogStride(valueBytes)
}

// LogQueue returns the queue at a.
func (m Memory) LogQueue(a Address) *LogQueue { return (*LogQueue)(unsafe.Pointer(&m[a.Offset()])) }

// Line returns the line of a running index, and its values.
func (q *LogQueue) Line(index uint64, valueBytes int) (line *LogLine, values []byte) {
	stride := LogStride(valueBytes)
	at := unsafe.Add(unsafe.Pointer(q), int(unsafe.Sizeof(*q))+int(index%LogSlots)*stride)
	return (*LogLine)(at), unsafe.Slice((*byte)(at), stride)[stride-valueBytes:]
}
