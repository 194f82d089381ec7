// A model's steps on one thread of a host, with its vector instructions. model.h includes this.
#pragma once

namespace rb::model {

// kPanelRows outputs of a panel, by kMostVectors vectors of lanes, leave just enough registers for their operands.
#if defined(__AVX512F__)
constexpr u32 kVectorBytes = 64, kPanelRows = 8;
#elif defined(__AVX__)
constexpr u32 kVectorBytes = 32, kPanelRows = 4;
#else
constexpr u32 kVectorBytes = 16, kPanelRows = 8;
#endif
constexpr u32 kMostVectors = 3;

template <class T, u32 kBytes = kVectorBytes>
struct Vector {
  typedef T Type __attribute__((vector_size(kBytes), aligned(alignof(T))));
  static constexpr u32 kLanes = kBytes / sizeof(T);
};

#define RB_UNROLLED _Pragma("GCC unroll 16")
#ifdef __x86_64__
#define RB_VECTOR_REGISTER "+v"
#else
#define RB_VECTOR_REGISTER "+w"
#endif

// accumulate is OpFMA or OpDistance on vectors of floats.
template <class Op, class V>
RB_INLINE V accumulate(V sum, V x, V weight) {
  if constexpr (__is_same(Op, OpDistance)) {
    const V difference = x - weight;
    weight = -difference, x = difference;
  }
#if defined(__FMA__)
  asm("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(x), "v"(weight));
#else
  for (u32 i = 0; i < sizeof sum / 4; i++) sum[i] = fma(x[i], weight[i], sum[i]);
#endif
  return sum;
}

// splat subtracts zeros, which unlike adding them keeps the sign of a zero, and so costs nothing.
template <class V, class T>
RB_INLINE V splat(T x) { return x - V{}; }

template <u32 kValue>
struct Number {
  static constexpr u32 value = kValue;
};

template <u32 kMost, class Body>
RB_INLINE void with_constant(u32 vectors, u32 lane, Body body) {
  if (vectors == kMost) body(lane, Number<kMost>{});
  else if constexpr (kMost > 1) with_constant<kMost - 1>(vectors, lane, body);
}

// each_group calls body(first lane, number of vectors) for the lanes of a tile. It leaves no vector alone at the end, which is slow.
template <u32 kLanes, u32 kMost = kMostVectors, class Body>
RB_INLINE void each_group(u32 width, Body body) {
  for (u32 lane = 0, left = width / kLanes, taken; left > 0; lane += taken * kLanes, left -= taken) {
    taken = left == kMost + 1 ? left / 2 : lesser(left, kMost);
    with_constant<kMost>(taken, lane, body);
  }
}

// ---- Elementwise

template <class Op, class To, class First, class T>
RB_OUTLINE void map_run(To* __restrict out, const First* a, const T* b, const T* c, u64 n) {
  for (u64 i = 0; i < n; i++) out[i] = cast<To>(Op::apply(a[i], b[i], c[i]));
}

// lanes_of returns an element's lanes. A constant has only one, which it repeats in a buffer.
template <class T>
RB_INLINE const T* lanes_of(const View<T>& v, u32 element, u32 width, T* buffer) {
  if (v.lane_step != 0) return v.row(element);
  const T value = *v.row(element);
  for (u32 lane = 0; lane < width; lane += kLaneMultiple)
    for (u32 i = 0; i < kLaneMultiple; i++) buffer[lane + i] = value;
  return buffer;
}

template <class Op, class To, class First, class T>
RB_INLINE void map_rows(To* out, const View<First>& a, const View<T>& b, const View<T>& c, u32 count, u32 width) {
  auto is_run = [&](auto& v) { return !v.index && v.pitch == width; };
  if (is_run(a) && is_run(b) && is_run(c)) return map_run<Op>(out, a.base, b.base, c.base, u64(count) * width);
  alignas(64) First x[kMaxTileRecords];
  alignas(64) T y[kMaxTileRecords], z[kMaxTileRecords];
  if (width == 1) {  // gather a part of each operand, so that the operator still works on vectors
    for (u32 first = 0; first < count; first += kMaxTileRecords) {
      const u32 n = lesser(count - first, kMaxTileRecords);
      for (u32 i = 0; i < n; i++) x[i] = a.base[a.start(first + i)];
      for (u32 i = 0; Op::kOperands > 1 && i < n; i++) y[i] = b.base[b.start(first + i)];
      for (u32 i = 0; Op::kOperands > 2 && i < n; i++) z[i] = c.base[c.start(first + i)];
      map_run<Op>(out + first, x, y, z, n);
    }
    return;
  }
  for (u32 i = 0; i < count; i++)
    map_run<Op>(out + u64(i) * width, lanes_of(a, a.start(i), width, x), Op::kOperands > 1 ? lanes_of(b, b.start(i), width, y) : y,
                Op::kOperands > 2 ? lanes_of(c, c.start(i), width, z) : z, width);
}

template <class T>
RB_INLINE void take_rows(T* __restrict out, const View<i64>& index, const T* table, i64 length, u32 count, u64 width) {
  for (u32 i = 0; i < count; i++, out += width) {
    const i64* const lanes = index.row(index.start(i));
    for (u64 lane = 0; lane < width; lane++) out[lane] = table[lesser(greater<i64>(lanes[lane], 0), length - 1)];
  }
}

// ---- Sums

// fold_lanes keeps kLanes results in registers. The first window is constant only if the second is not, and then the two change places.
template <class Op, u32 kLanes, bool kConstant, class T>
RB_INLINE void fold_lanes(T* out, const T* start, const T* x, const T* y, const View<T>& b, const View<T>& c, u32 depth) {
  T sums[kLanes];
  for (u32 l = 0; l < kLanes; l++) sums[l] = start[l];
  for (u32 k = 0; k < depth; k++) {
    const T *const p = x + u64(b.offsets[k]) * b.pitch, *const q = y + u64(c.offsets[k]) * c.pitch;
#pragma omp simd
    for (u32 l = 0; l < kLanes; l++) sums[l] = Op::apply(sums[l], p[l], q[kConstant ? 0 : l]);
  }
  for (u32 l = 0; l < kLanes; l++) out[l] = sums[l];
}

template <class Op, class T>
RB_INLINE void fold_rows(T* out, const View<T>& a, View<T> b, View<T> c, u32 count, u32 depth, u32 width) {
  if (b.lane_step == 0) {
    const View<T> constant = b;
    b = c, c = constant;
  }
  alignas(64) T buffer[kMaxTileRecords];
  for (u32 i = 0; i < count; i++, out += width) {
    const T *const start = lanes_of(a, a.start(i), width, buffer), *const x = b.row(b.start(i)), *const y = c.row(c.start(i));
    if (b.lane_step == 0) {  // only the start depends on the record
      for (u32 lane = 0; lane < width; lane++) fold_lanes<Op, 1, true>(out + lane, start + lane, x, y, b, c, depth);
      continue;
    }
    each_group<kLaneMultiple>(width, [&](u32 lane, auto vectors) __attribute__((always_inline)) {
      constexpr u32 kLanes = kLaneMultiple * decltype(vectors)::value;
      if (Op::kOperands > 2 && c.lane_step == 0) fold_lanes<Op, kLanes, true>(out + lane, start + lane, x + lane, y, b, c, depth);
      else fold_lanes<Op, kLanes, false>(out + lane, start + lane, x + lane, y + lane, b, c, depth);
    });
  }
}

// dense_vectors works out kPanelRows outputs, of which so many are wanted, for kVectors vectors of lanes.
// With kRows the terms are side by side, and so are each output's weights, at some pitch from the last output's.
template <class Op, u32 kVectors, bool kRows = false>
RB_OUTLINE void dense_vectors(float* out, u32 wanted, const float* in, const i32* offsets, const float* weights, const float* bias, u64 depth, u64 width,
                              u64 pitch = 0) {
  using V = Vector<float>::Type;
  V sums[kPanelRows][kVectors];
  RB_UNROLLED for (u32 j = 0; j < kPanelRows; j++) {
    RB_UNROLLED for (u32 v = 0; v < kVectors; v++) sums[j][v] = splat<V>(bias[j]);
  }
  for (u64 k = 0; k < depth; k++, weights += kRows ? 1 : kPanelOutputs) {
    const V* const terms = (const V*)(in + (kRows ? k : offsets[k]) * width);
    V x[kVectors];
    RB_UNROLLED for (u32 v = 0; v < kVectors; v++) x[v] = terms[v];
    __builtin_prefetch(kRows ? weights + kPanelRows * pitch + (kPanelRows - 1) * k : weights + 64 * kPanelOutputs);
    RB_UNROLLED for (u32 j = 0; j < kPanelRows; j++) {
      RB_UNROLLED for (u32 v = 0; v < kVectors; v++) sums[j][v] = accumulate<Op>(sums[j][v], x[v], splat<V>(weights[kRows ? j * pitch : j]));
    }
  }
  RB_UNROLLED for (u32 j = 0; j < kPanelRows; j++) {
    RB_UNROLLED for (u32 v = 0; v < kVectors; v++) if (j < wanted) ((V*)(out + j * width))[v] = sums[j][v];
  }
}

template <class Op>
RB_INLINE void dense_rows(const Tile& t, const Step& s) {
  const View<float> x = t.view<float>(s.a);
  const float *const weights = (const float*)(t.data + s.b.at), *const bias = (const float*)(t.data + s.c.at);
  for (u32 item = 0; item < s.count; item++) {
    for (u32 first = 0; first < s.outputs; first += kPanelRows) {
      const float* const panel = weights + u64(first - first % kPanelOutputs) * s.depth + first % kPanelOutputs;
      float* const out = t.in_arena<float>(s.out + item * s.outputs + first);
      each_group<Vector<float>::kLanes>(t.width, [&](u32 lane, auto vectors) {
        dense_vectors<Op, decltype(vectors)::value>(out + lane, s.outputs - first, x.row(x.start(item)) + lane, x.offsets, panel, bias + first, s.depth, t.width);
      });
    }
  }
}

// dense_alone is for a lone record, so its vectors hold outputs. It takes several panels at once, since each sum waits for itself.
template <class Op>
RB_INLINE void dense_alone(const Tile& t, const Step& s) {
  using V = Vector<float, 4 * kPanelOutputs>::Type;
  constexpr u32 kPanels = 8;
  const View<float> x = t.view<float>(s.a);
  const u32 panels = (s.outputs + kPanelOutputs - 1) / kPanelOutputs;
  for (u32 item = 0; item < s.count; item++) {
    const float* const in = x.row(x.start(item));
    for (u32 first = 0; first < panels; first += kPanels) {
      const V* weights[kPanels];
      V sums[kPanels];
      RB_UNROLLED for (u32 p = 0; p < kPanels; p++) {
        const u32 panel = lesser(first + p, panels - 1);
        weights[p] = (const V*)(t.data + s.b.at) + u64(panel) * s.depth, sums[p] = ((const V*)(t.data + s.c.at))[panel];
      }
      for (u64 k = 0; k < s.depth; k++) {
        RB_UNROLLED for (u32 p = 0; p < kPanels; p++) sums[p] = accumulate<Op>(sums[p], splat<V>(in[x.offsets[k]]), weights[p][k]);
      }
      V results[kPanels];  // taking the address of sums would keep them in memory
      RB_UNROLLED for (u32 p = 0; p < kPanels; p++) results[p] = sums[p];
      const u32 done = first * kPanelOutputs;
      __builtin_memcpy(t.in_arena<float>(s.out + item * s.outputs + done), results, 4 * lesser(s.outputs - done, kPanels * kPanelOutputs));
    }
  }
}

// ---- Trees

// trees_rows tries every split of a small tree on every lane, which needs no branch and no gather. A lane holds the first leaf
// of the subtree that it has reached, and splits come before those below them, so it ends at its own leaf.
template <class T, class Walk>
RB_INLINE void trees_rows(i64* out, const View<T>& features, const u32* forest, u32 count, u32 width, Walk walk) {
  using V = typename Vector<T>::Type;
  using Leaves = decltype(V{} < V{});
  using Wide = typename Vector<i64, 8 * Vector<T>::kLanes>::Type;
  constexpr u32 kLanes = Vector<T>::kLanes, kMostLeaves = 24 * kLanes;  // beyond which a walk for each lane is quicker
  for (u32 i = 0; i < count; i++, out += width) {
    const TreeRef tree = ((const TreeRef*)forest)[i];
    if (tree.irregular || tree.leaves > kMostLeaves || features.lane_step == 0) {
      for (u32 lane = 0; lane < width; lane++) walk(i, lane);
      continue;
    }
    const Split<T>* const splits = (const Split<T>*)(forest + tree.splits);
    each_group<kLanes, 6>(width, [&](u32 lane, auto vectors) __attribute__((always_inline)) {
      constexpr u32 kVectors = decltype(vectors)::value;
      Leaves at[kVectors] = {};
      for (const Split<T>* split = splits; split != splits + tree.leaves - 1; split++) {
        const V* const x = (const V*)(features.row(split->feature) + lane);
        const Leaves first = Leaves{} + i32(split->first), middle = Leaves{} + i32(split->middle);
        RB_UNROLLED for (u32 v = 0; v < kVectors; v++) {
          // A lane that has passed over this split is at middle or beyond. The comparison of x does not wait for the last split.
          Leaves next = x[v] * T(split->sign) <= split->high ? middle : Leaves{};
          asm("" : RB_VECTOR_REGISTER(next));
          at[v] = at[v] >= first ? (at[v] > next ? at[v] : next) : at[v];
        }
      }
      RB_UNROLLED for (u32 v = 0; v < kVectors; v++) ((Wide*)(out + lane))[v] = __builtin_convertvector(at[v], Wide) + i64(tree.first_leaf);
    });
  }
}

}  // namespace rb::model
