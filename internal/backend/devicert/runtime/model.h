// The routines of a model's steps, for a tile. Package program says what each kind does, and its Machine is their specification.
// Any team can run the code here. One thread of a host runs that of model_vectors.h instead, where there is some.
#pragma once

#include "model_ops.h"
#include "tile.h"

namespace rb::model {

constexpr u32 kMaxTileRecords = 96;

template <class T>
struct Split {
  T low, high;
  u32 feature, first, middle, set, set_length;
  float sign;
};

}  // namespace rb::model

#if !RB_DEVICE
#include "model_vectors.h"
#endif

namespace rb::model {

template <class Op, class From, class To>
RB_OUTLINE void run_map(const Tile t, const Step s) {
  const auto a = t.view<typename Op::template First<From>>(s.a);
  const View<From> b = t.view<From>(Op::kOperands > 1 ? s.b : s.a), c = t.view<From>(Op::kOperands > 2 ? s.c : s.a);
  To* const out = t.in_arena<To>(s.out);
#if !RB_DEVICE
  if (t.team.size == 1) return map_rows<Op>(out, a, b, c, s.count, t.width);
#endif
  t.each(s.count, t.width, [&](u32 i, u32 lane) {
    const From y = Op::kOperands > 1 ? b.at(b.start(i), lane) : 0, z = Op::kOperands > 2 ? c.at(c.start(i), lane) : 0;
    out[u64(i) * t.width + lane] = cast<To>(Op::apply(a.at(a.start(i), lane), y, z));
  });
}

template <class Op, class T, class>
RB_OUTLINE void run_fold(const Tile t, const Step s) {
  const View<T> a = t.view<T>(s.a), b = t.view<T>(s.b), c = t.view<T>(Op::kOperands > 2 ? s.c : s.b);
  T* const out = t.in_arena<T>(s.out);
#if !RB_DEVICE
  if (t.team.size == 1 && t.width > 1) return fold_rows<Op>(out, a, b, c, s.count, s.depth, t.width);
#endif
  t.each(s.count, t.width, [&](u32 i, u32 lane) {
    T sum = a.at(a.start(i), lane);
    for (u32 k = 0, x = b.start(i), y = c.start(i); k < s.depth; k++) sum = Op::apply(sum, b.at(x + b.offsets[k], lane), c.at(y + c.offsets[k], lane));
    out[u64(i) * t.width + lane] = sum;
  });
}

template <class T>
struct alignas(16) Quad {
  T at[4];
};

// load_constant reads a program's data with one instruction. On a device that is not __ldg, whose cache an acquire need not
// empty: a swap puts new weights where a resident kernel has read older ones.
template <class T>
RB_INLINE Quad<T> load_constant(const Quad<T>* p) {
#if RB_DEVICE
  float4 v;
  asm("ld.global.v4.f32 {%0, %1, %2, %3}, [%4];" : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "l"(__cvta_generic_to_global(p)));
  if constexpr (kFloat<T>) return {{v.x, v.y, v.z, v.w}};
  else return {{T(to_bits(v.x)), T(to_bits(v.y)), T(to_bits(v.z)), T(to_bits(v.w))}};
#else
  return *p;
#endif
}

// dense_block works out one panel's outputs for kLanes neighbouring lanes, in registers.
//
// It waits for the L2 cache, so it loads the operands of several terms at once. They are loaded in one turn of the loop and
// used in the next, or the compiler would move each load down to its use.
template <class Op, u32 kLanes>
RB_INLINE void dense_block(const Tile& t, const Step& s, u32 item, u32 first, u32 lane) {
  struct alignas(4 * kLanes) Lanes {
    float at[kLanes];
  };
  struct Panel {
    Quad<float> halves[kPanelOutputs / 4];
    RB_INLINE float at(u32 j) const { return halves[j / 4].at[j % 4]; }
    static RB_INLINE Panel load(const Panel* p) { return {{load_constant(p->halves), load_constant(p->halves + 1)}}; }
  };
  const View<float> x = t.view<float>(s.a);
  const float* const in = x.row(x.start(item)) + lane;
  const Panel *const weights = (const Panel*)(t.data + s.b.at + u64(first) * s.depth), bias = Panel::load((const Panel*)(t.data + s.c.at + first));
  Lanes sums[kPanelOutputs];
  for (u32 j = 0; j < kPanelOutputs; j++)
    for (float& sum : sums[j].at) sum = bias.at(j);
  auto take = [&](const Lanes& terms, const Panel& panel) {
    for (u32 j = 0; j < kPanelOutputs; j++)
      for (u32 l = 0; l < kLanes; l++) sums[j].at[l] = Op::apply(sums[j].at[l], terms.at[l], panel.at(j));
  };

  constexpr u32 kAhead = 4;
  Lanes terms[kAhead];
  Panel panels[kAhead];
  auto load_ahead = [&](u32 k) {
    const Quad<i32> offsets = load_constant((const Quad<i32>*)(x.offsets + k));
    for (u32 d = 0; d < kAhead; d++) panels[d] = Panel::load(weights + k + d), terms[d] = *(const Lanes*)(in + offsets.at[d] * t.width);
  };
  const u32 whole = s.depth - s.depth % kAhead;
  if (whole != 0) load_ahead(0);
  RB_ROLLED
  for (u32 k = kAhead; k <= whole; k += kAhead) {
    for (u32 d = 0; d < kAhead; d++) take(terms[d], panels[d]);
    load_ahead(lesser(k, whole - kAhead));
  }
  RB_ROLLED
  for (u32 k = whole; k < s.depth; k++) take(*(const Lanes*)(in + x.offsets[k] * t.width), Panel::load(weights + k));
  for (u32 j = 0; j < kPanelOutputs; j++)
    if (first + j < s.outputs) *(Lanes*)(t.in_arena<float>(s.out + item * s.outputs + first + j) + lane) = sums[j];
}

template <class Op, class, class>
RB_OUTLINE void run_dense(const Tile t, const Step s) {
#if !RB_DEVICE
  if (t.team.size == 1) return t.width == 1 ? dense_alone<Op>(t, s) : dense_rows<Op>(t, s);
#endif
  constexpr u32 kLanes = RB_DEVICE ? kLaneMultiple : 1;
  const u32 panels = (s.outputs + kPanelOutputs - 1) / kPanelOutputs;
  t.each(s.count * panels, t.width / kLanes, [&](u32 i, u32 column) { dense_block<Op, kLanes>(t, s, i / panels, i % panels * kPanelOutputs, column * kLanes); });
}

template <class, class T, class>
RB_OUTLINE void run_take(const Tile t, const Step s) {
  const View<i64> index = t.view<i64>(s.a);
  const View<T> from = t.view<T>(s.b);
  T* const out = t.in_arena<T>(s.out);
#if !RB_DEVICE
  if (t.team.size == 1 && t.width > 1 && from.lane_step == 0) return take_rows(out, index, from.base, s.depth, s.count, t.width);
#endif
  t.each(s.count, t.width, [&](u32 i, u32 lane) {
    out[u64(i) * t.width + lane] = from.at(u32(lesser<i64>(greater<i64>(index.at(index.start(i), lane), 0), s.depth - 1)), lane);
  });
}

template <class T>
RB_INLINE bool is_member(const T* set, u32 length, T x) {
  while (length > 1) {
    const u32 half = length / 2;
    set += set[half] <= x ? half : 0, length -= half;
  }
  return *set == x;
}

template <class, class T, class>
RB_OUTLINE void run_trees(const Tile t, const Step s) {
  const View<T> features = t.view<T>(s.a);
  const u32* const forest = t.data + s.b.at;
  i64* const out = t.in_arena<i64>(s.out);
  auto walk = [&](u32 i, u32 lane) {
    const TreeRef tree = ((const TreeRef*)forest)[i];
    const Split<T>* split = (const Split<T>*)(forest + tree.splits);
    u32 first = 0;
    for (u32 end = tree.leaves; end - first > 1;) {
      const T x = features.at(split->feature, lane) * T(split->sign);
      bool in = (split->low <= x) & (x <= split->high);
      if (tree.irregular && in && split->set_length != 0) in = is_member((const T*)(forest + split->set), split->set_length, x);
      const u32 middle = split->middle;
      split += in ? middle - first : 1, first = in ? middle : first, end = in ? end : middle;
    }
    out[u64(i) * t.width + lane] = tree.first_leaf + first;
  };
#if !RB_DEVICE
  if (t.team.size == 1 && t.width > 1) return trees_rows(out, features, forest, s.count, t.width, walk);
#endif
  t.each(s.count, t.width, walk);
}

// Each record has one thread, and those are spread over the warps, since they seldom take the same branch.
// The lowest row wins a tie, in whatever order the slabs come. The old list may be the new one.
template <class, class, class>
RB_OUTLINE void run_best(const Tile t, const Step s) {
  const View<float> scores = t.view<float>(s.a), highest = t.view<float>(s.c);
  const View<i64> old = t.view<i64>(s.b);
  const u32 k = s.outputs, width = t.width, apart = greater(t.team.size / width, 1u);
  for (u32 lane = t.team.rank / apart; t.team.rank % apart == 0 && lane < width; lane += (t.team.size + apart - 1) / apart) {
    i64 *const rows = t.in_arena<i64>(s.out) + lane, *const best = rows + k * width;
    auto score_at = [&](u32 place) { return from_bits(u64(best[place * width])); };
    auto beats = [&](double score, i64 row, u32 place) { return score > score_at(place) || (score == score_at(place) && row < rows[place * width]); };
    for (u32 i = 0; i < 2 * k; i++) rows[i * width] = old.at(i, lane);
    float worst = float(score_at(k - 1));
    for (u32 first = 0; lane < t.count && first < s.count; first += kBestGroup) {
      if (highest.at(first / kBestGroup, lane) < worst) continue;
      u32 better = 0;  // a bit for each score of the group; these loads need not wait for each other
      for (u32 i = 0; i < kBestGroup; i++) better |= u32(scores.at(lesser(first + i, s.count - 1), lane) >= worst) << i;
      for (u32 row = first; better != 0 && row < s.count; row++, better >>= 1) {
        if (!(better & 1) || !beats(scores.at(row, lane), s.depth + row, k - 1)) continue;
        const double score = scores.at(row, lane);
        u32 place = k - 1;
        for (; place > 0 && beats(score, s.depth + row, place - 1); place--) rows[place * width] = rows[(place - 1) * width], best[place * width] = best[(place - 1) * width];
        rows[place * width] = s.depth + row, best[place * width] = i64(to_bits(score));
        worst = float(score_at(k - 1));
      }
    }
  }
}

template <class, class From, class To>
RB_OUTLINE void run_load(const Tile t, const Step s) {
  To* const out = t.in_arena<To>(s.out);
  t.each(s.count, t.width, [&](u32 i, u32 lane) {
    const u8* const record = lane >= t.count ? nullptr : s.depth ? t.lanes[lane].state : t.lanes[lane].in;
    out[u64(i) * t.width + lane] = record ? To(((const From*)(record + s.outputs))[i]) : To(0);
  });
}

template <class, class From, class To>
RB_OUTLINE void run_store(const Tile t, const Step s) {
  const View<From> from = t.view<From>(s.a);
  t.each(t.count, s.count, [&](u32 lane, u32 i) {
    if (!t.lanes[lane].out) return;
    To* const to = (To*)((s.depth ? t.lanes[lane].state : t.lanes[lane].out) + s.outputs) + i;
    const From x = from.at(from.start(i), lane);
    if constexpr (kFloat<From>) *(decltype(to_bits(x))*)to = x == x ? to_bits(x) : sizeof x == 4 ? 0x7fc00000 : u64(0x7ff8) << 48;
    else *to = To(x);
  });
}

template <class, class, class>
RB_OUTLINE void run_pass(const Tile t, const Step s) {
  t.each(t.count, s.count, [&](u32 lane, u32 i) {
    if (t.lanes[lane].out) t.lanes[lane].out[s.outputs + i] = t.lanes[lane].in[s.depth + i];
  });
}

}  // namespace rb::model
