// What an accelerator needs of libcuda and libnvrtc beyond the emulator, to which this links for the rest.
// A module is what the CPU accelerator would make of the source, so this tests worker-cuda's logic and no more.
extern "C" {
#include <cuda.h>
}
#include <dlfcn.h>
#include <link.h>
#include <nvrtc.h>
#include <setjmp.h>
#include <signal.h>

#include <chrono>

#include "../../../internal/backend/accel/runtime/grid.h"

struct CUevent_st {
  std::chrono::steady_clock::time_point at;
};

namespace {

CUresult fault;  // it sticks, as on a card
sigjmp_buf launcher;

template <class T, class Value>
CUresult give(T* to, Value value) { return *to = T(value), CUDA_SUCCESS; }

CUresult copy(void* to, const void* from, size_t size) { return memcpy(to, from, size), fault; }

}  // namespace

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return give(bytes, 8L << 30); }
CUresult cuDeviceGetPCIBusId(char* id, int size, CUdevice) { return snprintf(id, size, "0000:3B:00.0"), CUDA_SUCCESS; }

CUresult cuCtxCreate(CUcontext* context, unsigned flags, CUdevice device) {
  if (getenv("EMULATE_no_context")) return CUDA_ERROR_OUT_OF_MEMORY;
  CUresult result = ((decltype(&cuCtxCreate))dlsym(RTLD_NEXT, __func__))(context, flags, device);
  return *context = (CUcontext)&fault, result;
}
CUresult cuCtxSynchronize() { return fault; }

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) { return copy(to, (void*)from, size); }
CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) { return copy((void*)to, (void*)from, size); }
CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t size) { return memset((void*)to, value, size), fault; }

CUresult cuEventCreate(CUevent* event, unsigned) { return give(event, new CUevent_st); }
CUresult cuEventRecord(CUevent event, CUstream) { return give(&event->at, std::chrono::steady_clock::now()); }
CUresult cuEventElapsedTime(float* ms, CUevent from, CUevent to) {
  return give(ms, std::chrono::duration<float, std::milli>(to->at - from->at).count());
}

CUresult cuModuleGetFunction(CUfunction* f, CUmodule module, const char* name) {
  return (*f = (CUfunction)dlsym(module, name)) ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleGetGlobal(CUdeviceptr* at, size_t* size, CUmodule module, const char* name) {
  Dl_info info;
  ElfW(Sym) * symbol;
  if (!(*at = (CUdeviceptr)dlsym(module, name)) || !dladdr1((void*)*at, &info, (void**)&symbol, RTLD_DL_SYMENT)) return CUDA_ERROR_NOT_FOUND;
  return give(size, symbol->st_size);
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction) {
  return attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? give(value, 1024) : CUDA_ERROR_INVALID_VALUE;
}

// As on a card, a launch succeeds and its fault is found by the next wait.
CUresult cuLaunchKernel(CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared_bytes, CUstream, void** arguments, void**) {
  if (const char* want = getenv("EMULATE_shared_bytes"); want && shared_bytes != atoi(want)) return CUDA_ERROR_INVALID_VALUE;
  struct sigaction catching = {}, usual;
  catching.sa_handler = [](int) { siglongjmp(launcher, 1); }, catching.sa_flags = SA_ONSTACK;
  sigaction(SIGSEGV, &catching, &usual);
  if (sigsetjmp(launcher, 1) == 0) {
    ringbus::Grid(*(const ringbus::Library*)f, {{gx, gy, gz}, {bx, by, bz}}, arguments).run(1);
  } else {
    fault = CUDA_ERROR_ILLEGAL_ADDRESS;
  }
  return sigaction(SIGSEGV, &usual, nullptr), CUDA_SUCCESS;
}

nvrtcResult nvrtcAddNameExpression(nvrtcProgram, const char*) { return NVRTC_SUCCESS; }
nvrtcResult nvrtcGetLoweredName(nvrtcProgram, const char*, const char** symbol) { return *symbol = "ringbus_library", NVRTC_SUCCESS; }
