// Lint reads this file, and does not compile it.
__device__ void OnValue();
__device__ void Tick();
