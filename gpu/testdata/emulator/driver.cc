// A stand-in for libcuda that runs blocks on the CPU. It tests worker-cuda's logic and the runtime's
// device branches. It says nothing of a GPU's memory order or speed, and a block only waits for room.
//
// EMULATE_<name> in the environment overrides a property of the device, or is the result of the call of
// that name. Each launch, upload and allocation is a line of the file $EMULATOR_LOG, and the process's id goes to
// $EMULATOR_WORK/pid. The device has a fault once the file $EMULATOR_FAULT exists, or a block has touched
// memory that is not mapped. With EMULATE_vacancies, the log also says when the last grid has returned.
// traffic.h describes EMULATE_traffic.
extern "C" {
#include <cuda.h>
}
#include <dlfcn.h>
#include <elf.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <condition_variable>
#include <fstream>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "log.h"
#include "threads.h"
#include "traffic.h"

using emulator::note, emulator::traffic::Memory;

struct CUfunc_st {
  std::string name;
  emulator::Entry entry;
  int dynamic_limit;
  bool launched;
};

struct CUstream_st {
  std::atomic<unsigned> blocks;
  std::vector<std::function<void()>> copies;  // they land only when someone asks whether they have
};

namespace {

constexpr int kStaticBytes = 3 << 10, kThreadsPerProcessor = 1024;
constexpr int kSharedBytes = 227 << 10;  // as at compute capability 9.0, for which the GPU check compiles here

thread_local bool has_context;
std::atomic<long> grids;  // launched, and not yet returned
std::mutex& counting = *new std::mutex;  // so that the log has grids come and go in order
long allocated;

long setting(const std::string& name, long usual) {
  const char* text = getenv(("EMULATE_" + name).c_str());
  return text ? atol(text) : usual;
}

template <class T, class Value>
CUresult give(T* to, Value value) { return *to = T(value), CUDA_SUCCESS; }

long occupancy(long threads, long dynamic) {
  return std::min<long>({setting("occupancy", 4), kThreadsPerProcessor / threads, kSharedBytes / (kStaticBytes + dynamic)});
}

// Processors spreads blocks as a card does, each to the emptiest multiprocessor. One that fits nowhere waits.
struct Processors {
  std::mutex mutex;
  std::condition_variable vacated;
  std::vector<double> used = std::vector<double>(setting("processors", 2));

  double* enter(double share) {
    std::unique_lock lock(mutex);
    auto emptiest = [&] { return &*std::min_element(used.begin(), used.end()); };
    vacated.wait(lock, [&] { return *emptiest() + share < 1.001; });
    return &(*emptiest() += share);
  }

  void leave(double* processor, double share) {
    std::lock_guard lock(mutex);
    *processor -= share;
    vacated.notify_all();
  }
}& processors = *new Processors;

thread_local bool runs_block;
std::atomic<bool> faulted;

// catch_faults stops a block at an illegal address, and leaves other threads' faults to Go's handler.
void catch_faults() {
  static struct sigaction theirs, ours;
  sigaction(SIGSEGV, nullptr, &theirs);
  ours = theirs;
  ours.sa_sigaction = [](int signal, siginfo_t* info, void* context) {
    if (!runs_block) return theirs.sa_sigaction(signal, info, context);
    for (faulted = true;;) pause();
  };
  sigaction(SIGSEGV, &ours, nullptr);
}

}  // namespace

#define IN_CONTEXT()                                     \
  if (!has_context) return CUDA_ERROR_INVALID_CONTEXT;   \
  if (long result = setting(__func__, 0)) return CUresult(result)

// On a card such a call would wait for the resident kernels, and so for ever.
#define ALONE()  \
  IN_CONTEXT();  \
  if (grids > 0) return fprintf(stderr, "emulator: %s would wait for a resident kernel\n", __func__), CUDA_ERROR_NOT_PERMITTED

CUresult cuInit(unsigned) {
  std::ofstream(getenv("EMULATOR_WORK") + std::string("/pid")) << getpid();
  catch_faults();
  const char* loading = getenv("CUDA_MODULE_LOADING");
  return CUresult(setting("cuInit", loading && !strcmp(loading, "EAGER") ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED));
}

CUresult cuGetErrorName(CUresult result, const char** name) {
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return give(name, "CUDA_ERROR_OUT_OF_MEMORY");
  if (result == CUDA_ERROR_ILLEGAL_ADDRESS) return give(name, "CUDA_ERROR_ILLEGAL_ADDRESS");
  return CUDA_ERROR_INVALID_VALUE;
}
CUresult cuGetErrorString(CUresult, const char** meaning) { return give(meaning, "emulated"); }

CUresult cuDriverGetVersion(int* version) { return give(version, setting("driver", 13000)); }
CUresult cuDeviceGetCount(int* count) { return give(count, 1); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return give(device, ordinal); }
CUresult cuDeviceGetName(char* name, int size, CUdevice) { return snprintf(name, size, "the CPU emulator"), CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return give(value, setting("capability", 90) / 10);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return give(value, setting("capability", 90) % 10);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return give(value, setting("processors", 2));
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return give(value, setting("shared", kSharedBytes));
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return give(value, kSharedBytes);
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuCtxCreate(CUcontext*, unsigned, CUdevice) { return give(&has_context, true); }

CUresult cuCtxSynchronize() { ALONE(); return CUDA_SUCCESS; }
CUresult cuModuleUnload(CUmodule) { ALONE(); return CUDA_SUCCESS; }
CUresult cuMemFree(CUdeviceptr) { ALONE(); return CUDA_SUCCESS; }
CUresult cuMemHostUnregister(void*) { ALONE(); return CUDA_SUCCESS; }

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  ALONE();
  const auto* elf = (const Elf64_Ehdr*)image;
  int file = memfd_create("module", 0);
  if (write(file, image, elf->e_shoff + elf->e_shnum * elf->e_shentsize) < 0) return CUDA_ERROR_INVALID_IMAGE;
  *module = (CUmodule)dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
  return *module ? CUDA_SUCCESS : (puts(dlerror()), fflush(stdout), CUDA_ERROR_INVALID_IMAGE);
}

CUresult cuModuleGetFunction(CUfunction* f, CUmodule module, const char* name) {
  *f = new CUfunc_st{name, (emulator::Entry)dlsym(module, name), (48 << 10) - kStaticBytes};
  return (*f)->entry ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction) {
  return attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES ? give(value, kStaticBytes) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuFuncSetAttribute(CUfunction f, CUfunction_attribute attribute, int value) {
  if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) return value <= 100 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
  return kStaticBytes + value <= setting("shared", kSharedBytes) ? give(&f->dynamic_limit, value) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* count, CUfunction, int threads, size_t dynamic) {
  return give(count, occupancy(threads, dynamic));
}

CUresult cuMemGetInfo(size_t* free, size_t* total) { return give(free, (*total = setting("memory", 8L << 30)) - setting("others_memory", 0) - allocated); }

CUresult cuMemAlloc(CUdeviceptr* memory, size_t size) {
  IN_CONTEXT();
  if (size == 0) return CUDA_ERROR_INVALID_VALUE;
  if (allocated + long(size) > setting("memory", 8L << 30)) return CUDA_ERROR_OUT_OF_MEMORY;
  allocated += size;
  note((grids > 0 ? "allocate " : "reserve ") + std::to_string(size));
  void* start = memset(aligned_alloc(256, (size + 255) & ~255), 0xa5, size);
  watch(Memory::kDevice, start, size);
  return give(memory, start);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size) {
  ALONE();
  note("upload " + std::to_string(size));
  return memcpy((void*)to, from, size), CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return stream->copies.push_back([=] { memcpy((void*)to, from, size); }), CUDA_SUCCESS;
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size, CUstream stream) {
  return stream->copies.push_back([=] { memset((void*)to, value, size); }), CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void* start, size_t size, unsigned) {
  IN_CONTEXT();
  watch(Memory::kHost, start, size);
  return (size_t(start) | size) % getpagesize() == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* start, unsigned) { return give(address, start); }

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  IN_CONTEXT();
  return flags == CU_STREAM_NON_BLOCKING ? give(stream, new CUstream_st{}) : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuStreamQuery(CUstream stream) {
  IN_CONTEXT();
  if (const char* fault = getenv("EMULATOR_FAULT"); faulted || (fault && access(fault, F_OK) == 0)) return CUDA_ERROR_ILLEGAL_ADDRESS;
  if (stream->blocks > 0) return CUDA_ERROR_NOT_READY;
  for (auto& copy : stream->copies) copy();
  return stream->copies.clear(), CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction f, unsigned count, unsigned, unsigned, unsigned threads, unsigned, unsigned,
                        unsigned dynamic, CUstream stream, void** parameters, void**) {
  IN_CONTEXT();
  if (!stream || stream->blocks > 0 || count == 0 || int(dynamic) > f->dynamic_limit) return CUDA_ERROR_INVALID_VALUE;
  if (!std::exchange(f->launched, true)) { ALONE(); }  // it may enlarge the device's stacks
  std::array<uint64_t, 9> arguments;
  for (size_t i = 0; i < arguments.size(); i++) arguments[i] = *(uint64_t*)parameters[i];
  std::lock_guard lock(counting);
  if (arguments[0] != 0) {
    note(f->name + " role=" + std::to_string(arguments[0]) + " " + std::to_string(count) + "x" + std::to_string(threads) +
         " scratch=" + (dynamic ? "shared" : arguments[5] ? "global" : "none"));
  }
  stream->blocks = count + 1;  // the last goes once the grid is no longer counted
  if (++grids > setting("resident_grids", 128)) return CUDA_SUCCESS;  // as if it waited for the others to end
  double share = 1.0 / occupancy(threads, dynamic);
  for (unsigned i = 0; i < count; i++) {
    std::thread([=] {
      double* processor = processors.enter(share);
      runs_block = true;
      emulator::run_block(f->entry, arguments.data(), i, threads);
      processors.leave(processor, share);
      if (--stream->blocks != 1) return;
      if (std::lock_guard lock(counting); --grids == 0 && setting("vacancies", 0)) note("vacant");
      stream->blocks--;
    }).detach();
  }
  return CUDA_SUCCESS;
}
