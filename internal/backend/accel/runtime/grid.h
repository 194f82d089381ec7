// Runs a grid on the CPU. Blocks are spread over the cores, and each runs whole on one.
#pragma once

#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "call.h"

namespace ringbus {

constexpr unsigned kMaxBlockThreads = 1024;

[[noreturn]] inline void fail(const char* doing) { perror(doing), _Exit(1); }

// swapcontext makes a system call each time, and a fortified longjmp refuses to change stacks.
[[noreturn]] void jump(jmp_buf, int) __asm__("_longjmp");

// Fibers runs a block that may have barriers. Each thread runs to its next barrier in turn, and only one that comes
// to a barrier keeps a fiber to itself. They take turns on one stack, whose part in use is set aside meanwhile,
// so a thousand threads need one guard page and little memory.
class Fibers {
 public:
  Fibers(const Library& library, const Call& call, unsigned threads) : library_(library), call_(call), threads_(threads) {
    stack_ = (char*)mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    fibers_ = (Fiber*)calloc(threads, sizeof(Fiber));
    if (stack_ == MAP_FAILED || !fibers_ || mprotect(stack_, kGuardBytes, PROT_NONE)) fail("making a block's stack");
    self = this;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stack_, context.uc_stack.ss_size = kStackBytes;
    makecontext(&context, start, 0);
    current_ = &fresh_;
    if (!_setjmp(scheduler_)) setcontext(&context);
    set_aside(fresh_);
  }

  ~Fibers() {
    for (unsigned i = 0; i < used_; i++) free(fibers_[i].saved);
    free(fresh_.saved), free(fibers_), munmap(stack_, kStackBytes);
  }

  void run(unsigned long long block) {
    block_ = block, next_ = 0;
    unsigned started = 0;
    bool waiting = false;
    while (next_ < threads_) waiting |= resume(fibers_[started++]);
    if (started > used_) used_ = started;
    while (waiting) {
      waiting = false;
      for (unsigned i = 0; i < started; i++) waiting |= fibers_[i].bytes > 0 && resume(fibers_[i]);
    }
  }

  __attribute__((noinline)) static void barrier() {
    self->lowest_ = (char*)__builtin_frame_address(0) - 256;
    if (!_setjmp(self->current_->point)) jump(self->scheduler_, 1);
  }

 private:
  static constexpr size_t kGuardBytes = 64 << 10, kStackBytes = 1 << 20;  // a GPU gives a thread 512 KiB at most

  struct Fiber {
    jmp_buf point;
    char* saved;
    size_t bytes;  // of its stack, if it waits at a barrier
  };

  static void start() {
    barrier();
    self->library_.run(self->call_, self->block_, self->next_);
    self->lowest_ = self->top();
    jump(self->scheduler_, 1);
  }

  char* top() const { return stack_ + kStackBytes; }

  // resume reports whether the thread came to a barrier.
  bool resume(Fiber& f) {
    Fiber& from = f.bytes > 0 ? f : fresh_;
    current_ = &f;
    memcpy(top() - from.bytes, from.saved, from.bytes);
    if (!_setjmp(scheduler_)) jump(from.point, 1);
    return set_aside(f);
  }

  bool set_aside(Fiber& f) {
    if ((f.bytes = top() - lowest_) == 0) return false;
    if (!(f.saved = (char*)realloc(f.saved, f.bytes))) fail("keeping a thread's stack");
    return memcpy(f.saved, lowest_, f.bytes);
  }

  static inline thread_local Fibers* self;
  const Library& library_;
  const Call& call_;
  const unsigned threads_;
  unsigned next_, used_ = 0;
  unsigned long long block_;
  char *stack_, *lowest_;
  Fiber *fibers_, *current_;
  Fiber fresh_{};  // it waits in start for ever, and each thread begins as a copy of it
  jmp_buf scheduler_;
};

class Grid {
 public:
  Grid(const Library& library, Shape shape, void** arguments)
      : threads(shape.block[0] * shape.block[1] * shape.block[2]),
        blocks(1ull * shape.grid[0] * shape.grid[1] * shape.grid[2]),
        library_(library),
        call_{shape, arguments, Fibers::barrier} {}

  // run returns when all blocks have, having used up to so many cores. It returns how many it did.
  unsigned run(unsigned long long cores) {
    cpu_set_t allowed;
    unsigned long long most = sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
    if (cores > most) cores = most;
    if (cores > blocks) cores = blocks;
    stride_ = blocks / (16 * cores) + 1;
    pthread_t helpers[CPU_SETSIZE];
    unsigned started = 0;
    auto help = [](void* grid) -> void* { return static_cast<Grid*>(grid)->work(), nullptr; };
    while (started + 1 < cores && pthread_create(&helpers[started], nullptr, help, this) == 0) started++;
    work();
    for (unsigned i = 0; i < started; i++) pthread_join(helpers[i], nullptr);
    return started + 1;
  }

  const unsigned threads;
  const unsigned long long blocks;

 private:
  void work() {
    unsigned next;
    if (!*library_.has_barriers) return claim([&](unsigned long long block) { library_.run(call_, block, next = 0); });
    Fibers fibers(library_, call_, threads);
    claim([&](unsigned long long block) { fibers.run(block); });
  }

  template <class Run>
  void claim(Run run) {
    for (unsigned long long first; (first = __atomic_fetch_add(&next_, stride_, __ATOMIC_RELAXED)) < blocks;) {
      for (auto block = first; block < first + stride_ && block < blocks; block++) run(block);
    }
  }

  const Library& library_;
  const Call call_;
  unsigned long long next_ = 0, stride_;
};

}  // namespace ringbus
