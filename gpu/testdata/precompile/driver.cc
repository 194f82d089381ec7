// What the emulated driver lacks for worker-cuda to compile with the real NVRTC, for pipelines and accelerators.
// scripts/gpu-check links the two. Loading what was compiled then fails, since it is code for a GPU.
extern "C" {
#include <cuda.h>
}

// NVRTC asks for this to reach the driver's own cache, and does without if it is refused.
CUresult cuGetExportTable(const void**, const CUuuid*) { return CUDA_ERROR_NOT_SUPPORTED; }

// An accelerator calls these when it is opened or makes a buffer, which may come before it compiles.
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return *bytes = 8L << 30, CUDA_SUCCESS; }
CUresult cuEventCreate(CUevent*, unsigned) { return CUDA_SUCCESS; }
CUresult cuMemsetD8(CUdeviceptr, unsigned char, size_t) { return CUDA_SUCCESS; }
