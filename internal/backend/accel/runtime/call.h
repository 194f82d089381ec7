// What the CPU's executor and a function's shared library know of each other.
#pragma once

namespace ringbus {

// Shape is that of protocol.go.
struct Shape {
  unsigned grid[3], block[3], shared_bytes, arguments;
};

struct Call {
  Shape shape;
  void** arguments;
  void (*barrier)();  // returns once the block's other threads have reached one, or ended
};

// Library is the symbol ringbus_library.
struct Library {
  // run starts a block's threads one after the other, from next on. While one waits at a barrier, another call may start the rest.
  void (*run)(const Call&, unsigned long long block, unsigned& next);
  const bool* has_barriers;
  const void* signature;
  unsigned signature_bytes;
};

}  // namespace ringbus
