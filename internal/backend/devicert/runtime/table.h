// ring.Table, whose Go source is the specification. The translator checks rows and columns first.
#pragma once

#include "language.h"

namespace rb::go {

constexpr u32 kDotLanes = 16;

template <class T>
struct Table {
  i64 cells, norms;  // offsets from the context's tables, which a swap can make negative
  i64 rows, cols;
};

template <class T>
RB_INLINE const T* table_row(const u8* tables, const Table<T>& table, i64 row) {
  return (const T*)(tables + table.cells) + row * table.cols;
}

template <class T>
RB_INLINE double table_norm(const u8* tables, const Table<T>& table, i64 row) {
  return ((const double*)(tables + table.norms))[row];
}

#if RB_DEVICE

// A thread walks a row of its own, so wide loads are what keeps a warp's traffic down.
template <class T>
struct alignas(16) Chunk {
  static constexpr u32 kCells = 16 / sizeof(T);
  T at[kCells];
};
RB_INLINE Chunk<float> load_chunk(const float* p) {
  const float4 v = *(const float4*)p;
  return {{v.x, v.y, v.z, v.w}};
}
RB_INLINE Chunk<double> load_chunk(const double* p) {
  const double2 v = *(const double2*)p;
  return {{v.x, v.y}};
}

template <class T>
RB_INLINE double dot(const T* cells, const T* vector, i64 cols) {
  T lanes[kDotLanes] = {};
  i64 at = 0;
  aliasing_barrier();
  if ((u64(cells) | u64(vector)) % sizeof(Chunk<T>) == 0) {
#pragma unroll 1
    for (; at + kDotLanes <= cols; at += kDotLanes) {
#pragma unroll
      for (u32 j = 0; j < kDotLanes; j += Chunk<T>::kCells) {
        const Chunk<T> a = load_chunk(cells + at + j), b = load_chunk(vector + at + j);
#pragma unroll
        for (u32 k = 0; k < Chunk<T>::kCells; k++) lanes[j + k] += a.at[k] * b.at[k];
      }
    }
  }
  aliasing_barrier();
  for (; at < cols; at += kDotLanes) {
#pragma unroll
    for (u32 j = 0; j < kDotLanes; j++) {
      if (at + j < cols) lanes[j] += cells[at + j] * vector[at + j];
    }
  }
#pragma unroll
  for (u32 half = kDotLanes / 2; half > 0; half /= 2) {
#pragma unroll
    for (u32 j = 0; j < half; j++) lanes[j] += lanes[j + half];
  }
  return lanes[0];
}

#else

// Compilers keep a vector that is wider than a register in memory, so the lanes are split by hand.
#if defined(__AVX512F__)
constexpr u32 kRegisterBytes = 64;
#elif defined(__AVX__)
constexpr u32 kRegisterBytes = 32;
#else
constexpr u32 kRegisterBytes = 16;
#endif

constexpr u64 kPrefetchBytes = 8192;  // rows are mostly read in order

template <class T, u32 kCells>
struct Lanes {
  typedef T Register __attribute__((vector_size(kCells * sizeof(T))));
  Register v;

  static RB_INLINE Lanes load(const void* from) {
    Lanes lanes;
    __builtin_memcpy(&lanes.v, from, sizeof lanes.v);
    return lanes;
  }

  RB_INLINE T fold() const {
    if constexpr (kCells == 2) {
      return v[0] + v[1];
    } else {
      using Half = Lanes<T, kCells / 2>;
      return Half{Half::load(&v).v + Half::load((const u8*)&v + sizeof v / 2).v}.fold();
    }
  }
};

template <class T>
RB_INLINE double dot(const T* cells, const T* vector, i64 cols) {
  constexpr u32 kCells = kRegisterBytes / sizeof(T), kParts = kDotLanes / kCells;
  using Part = Lanes<T, kCells>;
  Part sums[kParts] = {};
  i64 at = 0;
  for (; at + kDotLanes <= cols; at += kDotLanes) {
    __builtin_prefetch((const void*)(u64(cells + at) + kPrefetchBytes));
    for (u32 p = 0; p < kParts; p++) sums[p].v += Part::load(cells + at + p * kCells).v * Part::load(vector + at + p * kCells).v;
  }
  if (RB_UNLIKELY(at < cols)) {
    T products[kDotLanes] = {};  // adding +0 changes no lane, since none is ever -0
    for (i64 j = 0; j < (cols - at) % kDotLanes; j++) products[j] = cells[at + j] * vector[at + j];
    for (u32 p = 0; p < kParts; p++) sums[p].v += Part::load(products + p * kCells).v;
  }
  for (u32 half = kParts / 2; half > 0; half /= 2) {
    for (u32 p = 0; p < half; p++) sums[p].v += sums[p + half].v;
  }
  Part total = sums[0];
  asm("" : "+m"(total));  // fold takes an address; without this copy, GCC keeps the running sum in memory
  return total.fold();
}

#endif

}  // namespace rb::go
