// The CPU accelerator's executor. It answers the requests of protocol.go, and a function's code is a shared library.
#include <dlfcn.h>
#include <errno.h>
#include <poll.h>
#include <stdint.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "grid.h"

namespace ringbus {
namespace {

constexpr int kRepliesFile = 3, kWindowFile = 4, kOutputFile = 5;

enum Op { kOpen, kLoad, kUnload, kAllocate, kFree, kWrite, kRead, kCopy, kFill, kLaunch };
enum Status { kDone, kRefused, kOutOfMemory };

struct Message {
  uint64_t kind, a, b, c, bytes;
};

struct Function {
  int file;  // open while it is loaded, because the loader knows a library by its path
  void* handle;
  const Library* library;
  double thread_ns;  // at the last launch
};

char* window;

void reply(Message m = {}, const void* payload = nullptr) {
  iovec parts[] = {{&m, sizeof m}, {const_cast<void*>(payload), m.bytes}};
  if (writev(kRepliesFile, parts, 2) < 0) _Exit(0);
}

void refuse(const char* reason) { reply({kRefused, 0, 0, 0, strlen(reason)}, reason); }

void load(const char* payload, size_t bytes) {
  const char* image = payload + strlen(payload) + 1;
  ssize_t image_bytes = payload + bytes - image;
  int file = memfd_create("function", 0);
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", file);
  if (file < 0 || write(file, image, image_bytes) != image_bytes) return close(file), refuse("there is no room for more code: close some functions");
  void* handle = dlopen(path, RTLD_NOW);
  auto* library = handle ? (const Library*)dlsym(handle, "ringbus_library") : nullptr;
  if (!library) return close(file), refuse(dlerror());
  auto* f = new Function{file, handle, library, 1e6};
  reply({kDone, uint64_t(f), kMaxBlockThreads, 0, library->signature_bytes}, library->signature);
}

// Each allocation ends in a page that cannot be touched, so a function that runs far past it is stopped.
size_t span(size_t bytes) { return (bytes + getpagesize() - 1) / getpagesize() * getpagesize() + getpagesize(); }

void allocate(size_t bytes) {
  char* start = (char*)mmap(nullptr, span(bytes), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return reply({kOutOfMemory});
  mprotect(start + span(bytes) - getpagesize(), getpagesize(), PROT_NONE);
  reply({kDone, uint64_t(start)});
}

uint64_t now_ns() {
  timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1'000'000'000ull + t.tv_nsec;
}

void launch(Function& f, char* payload) {
  constexpr double kCoreRepaysNs = 200'000;  // of work, to be worth starting a thread for
  const auto* shape = (const Shape*)payload;
  const auto* offsets = (const uint32_t*)(shape + 1);
  void** arguments = (void**)alloca(sizeof(void*) * (shape->arguments + 1));
  for (unsigned i = 0; i < shape->arguments; i++) arguments[i] = payload + offsets[i];
  Grid grid(*f.library, *shape, arguments);
  double threads = 1.0 * grid.blocks * grid.threads, cores = 1 + f.thread_ns * threads / kCoreRepaysNs;
  uint64_t began = now_ns();
  unsigned used = grid.run(cores < CPU_SETSIZE ? cores : CPU_SETSIZE);
  uint64_t elapsed = now_ns() - began;
  f.thread_ns = 1.0 * elapsed * (used + 1) / 2 / threads;  // not times all the cores: the cost of starting threads would then keep them wanted
  fflush(stdout), clearerr(stdout);
  reply({kDone, elapsed});
}

void answer(const Message& m, char* payload) {
  auto* f = (Function*)m.a;
  char* at = (char*)m.a;
  switch (m.kind) {
    case kLoad: return load(payload, m.bytes);
    case kAllocate: return allocate(m.a);
    case kLaunch: return launch(*f, payload);
    case kOpen: break;
    case kUnload: dlclose(f->handle), close(f->file), delete f; break;
    case kFree: munmap(at, span(m.b)); break;
    case kWrite: memcpy(at, window, m.b); break;
    case kRead: memcpy(window, at, m.b); break;
    case kCopy: memcpy(at, (char*)m.c, m.b); break;
    case kFill: memset(at, m.c, m.b); break;
    default: return refuse("the CPU's executor has no such request");
  }
  reply();
}

// A function may never return, so another thread watches for the end of the standard input.
void* watch_input(void*) {
  for (pollfd input = {0, 0, 0}; poll(&input, 1, -1) <= 0;) {}
  _Exit(0);
}

}  // namespace
}  // namespace ringbus

int main() {
  using namespace ringbus;
  pthread_t watcher;
  window = (char*)mmap(nullptr, lseek(kWindowFile, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, kWindowFile, 0);
  if (window == MAP_FAILED || dup2(kOutputFile, 1) < 0 || pthread_create(&watcher, nullptr, watch_input, nullptr)) fail("starting");
  setvbuf(stdout, nullptr, _IOLBF, 0);  // or a crash would take along the lines that explain it
  program_invocation_short_name = (char*)"function";  // for a failed assertion, in place of the cache's name for this program
  dprintf(kRepliesFile, "{}\n");
  for (Message m; fread(&m, sizeof m, 1, stdin) == 1;) {
    char* payload = (char*)malloc(m.bytes + 1);
    if (!payload) fail("reading a request");
    if (fread(payload, 1, m.bytes, stdin) != m.bytes) break;
    answer(m, payload);
    free(payload);
  }
  _Exit(0);
}
