package plan

import (
	"encoding/binary"
	"math"
	"slices"
	"time"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/compiler/catalog"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/ringkernel/stock"
)

// This file holds the rules that join a stock kernel's parameters to each other and to its tick and ttl, which the kernel language cannot state.

// ticksPerGap sets the default tick of a session: it is reported at most a tenth of its gap after it ends.
const ticksPerGap = 10

// lookUp returns the compiled-in kernel that an entry selects.
func lookUp(k *kernelNode) (*lang.Kernel, error) {
	if k.Use.V == "window" && len(k.Params.V) == 0 {
		return catalog.TumblingWindow()
	}
	return catalog.Lookup(k.Use.V)
}

// applyStockRules needs the entry's parameters, and may give it a tick.
func (b *builder) applyStockRules(k *kernelNode) {
	if !catalog.IsStock(k.Use.V) {
		return
	}
	switch k.Use.V {
	case "window":
		size, tick := k.durationParam("size"), k.Tick.V
		switch {
		case size.V <= 0 || tick <= 0:
		case size.V%tick != 0:
			b.errorf(size.Pos, "size is %v, which is not a multiple of tick, %v; a window is made of whole tick periods, so change one of the two", size.V, tick)
		case size.V/tick > stock.MaxPanes:
			b.errorf(size.Pos, "size is %d times tick, but a window holds at most %d tick periods; write a longer tick or a shorter size", int64(size.V/tick), stock.MaxPanes)
		case size.V > maxDuration:
			b.errorf(size.Pos, "size cannot be %v; write at most %dh", size.V, maxDuration/time.Hour)
		case size.V > tick:
			b.needTTL(k, size.V+1, "ttl is not longer than size, so a key's last windows could be lost; write more than %v, or remove ttl", size.V)
		}
	case "session":
		gap := k.durationParam("gap").V
		if !k.Tick.Set() {
			k.Tick = config.Value[time.Duration]{V: max((gap / ticksPerGap).Truncate(minDuration), minDuration), Pos: k.Name.Pos}
		}
		b.needTTL(k, gap+k.Tick.V+1, "ttl is not longer than gap and tick together, so a session could be lost; write more than %v, or remove ttl", gap+k.Tick.V)
	case "spectrum":
		low, high := k.param("min_hz"), k.param("max_hz")
		if lowHz, highHz := math.Float64frombits(low.V), math.Float64frombits(high.V); 0 < highHz && highHz < lowHz {
			b.errorf(low.Pos, "min_hz is %v, which is above max_hz, %v, so the band is empty; swap the two, or remove max_hz to search up to half the sampling rate", lowHz, highHz)
		}
	case "trailing":
		span := k.durationParam("span").V
		b.needTTL(k, span, "ttl is shorter than span, so values could be lost while they still count; write at least %v", span)
	}
}

// needTTL refuses a ttl that is shorter than least. If outlasting a tick asks for more, that has a message of its own.
func (b *builder) needTTL(k *kernelNode, least time.Duration, format string, shown time.Duration) {
	if 0 < k.TTL.V && k.TTL.V < least && k.Tick.V < least {
		b.errorf(k.TTL.Pos, format, shown)
	}
}

// durationParam returns a parameter that is a duration, or zero if the entry does not give it.
func (k *kernelNode) durationParam(name string) config.Value[time.Duration] {
	bits := k.param(name)
	return config.Value[time.Duration]{V: time.Duration(bits.V), Pos: bits.Pos}
}

// param returns the bits of a parameter of 8 bytes, or zero if the entry does not give it.
func (k *kernelNode) param(name string) (bits config.Value[uint64]) {
	i := slices.IndexFunc(k.signature.Params, func(p lang.Param) bool { return p.Name == name })
	if given := findEntry(k.Params.V, name); i >= 0 && given != nil {
		bits.V, bits.Pos = binary.LittleEndian.Uint64(k.planned.Params[k.signature.Params[i].Offset:]), given.Pos
	}
	return bits
}
