// The functions that the accelerators' tests run. Those tests compile one entry point at a time.
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)

#ifndef OFFSET
#define OFFSET 0
#endif

namespace ops {
template <class T>
__global__ void __launch_bounds__(1024) scale(const T* __restrict__ in, T* out, int n, T factor /* of each, in turn */) {
  if (INDEX < n) out[INDEX] = in[INDEX] * factor + OFFSET;
}
}  // namespace ops

// Each thread writes where it is, in its place.
__global__ void locate(uint3* blocks, uint3* threads) {
  unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  unsigned i = ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  blocks[i] = blockIdx, threads[i] = threadIdx;
}

extern "C" __global__ void sum(const int* values, unsigned n, unsigned long long* total) {
  static __shared__ int partial[256];
  partial[threadIdx.x] = INDEX < n ? values[INDEX] : 0;
  for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
  }
  if (threadIdx.x == 0) atomicAdd(total, (unsigned long long)partial[0]);
}

// Only the even threads come to the barrier, where each leaves a number for the one before it.
__global__ void pass(int* out) {
  __shared__ int numbers[8];
  unsigned t = threadIdx.y * blockDim.x + threadIdx.x;
  if (t % 2 == 1) {
    out[t] = -t;
    return;
  }
  numbers[t] = 10 * t;
  __syncthreads();
  out[threadIdx.y * blockDim.x + threadIdx.x] = numbers[(t + 2) % 8];
}

struct Pair {
  char tag;
  double weight;
};
enum Sign { kMinus = -1, kPlus = 1 };

__global__ void mix(double* out, bool on, char c, unsigned short s, long long l, float f, Pair pair, Sign sign, const void*) {
  double all[] = {1.0 * on, 1.0 * c, 1.0 * s, 1.0 * l, sqrt(f), 1.0 * pair.tag, fmax(pair.weight, 0.0), 1.0 * min(sign, 0)};
  memcpy(out, all, sizeof all);
}

__device__ int calls;

// NVRTC removes an endless loop that touches only local variables, even volatile ones.
__device__ volatile long long spins;

// probe counts its calls into out[at]. It first spins for so many rounds, or for ever if they are negative.
__global__ void probe(int* out, long long at, long long rounds) {
  if (INDEX > 0) return;
  printf("call %d\n", ++calls);
  for (long long round = 0; round != rounds; round++) spins = round;
  out[at] = calls;
}
