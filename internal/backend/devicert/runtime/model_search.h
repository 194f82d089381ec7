// KindSearch: the rows of a table of vectors that best match each query of a tile. search.go in package program is the specification.
//
// It takes a slab of rows at a time through the steps that a file's rows take: the products, the highest of each group and the
// merge. Only the weights lie otherwise: a row's are side by side, so that a row can be replaced.
#pragma once

#include "model.h"
#include "vectors.h"

namespace rb::model {

struct OpCosine : OpFMA {};

template <class Op>
constexpr bool kCosine = false;
template <>
constexpr bool kCosine<OpCosine> = true;

// Slab is some rows of one page.
struct Slab {
  const float* rows;
  u32 count, pitch;  // the pitch is in floats, and a multiple of 4
  u32 length;

  RB_INLINE const float* row(u32 i) const { return rows + u64(i) * pitch; }
};

// SearchArena is the positions of the parts of a search's result, and of its working memory.
struct SearchArena {
  u32 status, found, list, keys, query, scores, highest;

  RB_INLINE explicit SearchArena(const Step& s)
      : status(s.out), found(status + 2), list(found + 2), keys(list + 4 * s.outputs), query(keys + 16 * s.outputs),
        scores(query + s.depth), highest(scores + kSearchSlab) {}
};

// score_block is dense_block for a panel of rows. The last panel of a slab repeats its last row, since a segment may end there,
// and those scores are not used.
template <class Op, u32 kLanes>
RB_INLINE void score_block(float* out, const float* in, u32 width, const Slab& slab, u32 first) {
  struct alignas(4 * kLanes) Lanes {
    float at[kLanes];
  };
  const float* const rows = slab.row(first);
  auto row = [&](u32 j) { return rows + lesser(j, slab.count - 1 - first) * slab.pitch; };
  Lanes sums[kPanelOutputs] = {}, terms[4];
  Quad<float> weights[kPanelOutputs];
  auto take = [&](u32 j, const Lanes& x, float weight) {
    for (u32 l = 0; l < kLanes; l++) sums[j].at[l] = Op::apply(sums[j].at[l], x.at[l], weight);
  };
  auto load_ahead = [&](u32 k) {
    for (u32 j = 0; j < kPanelOutputs; j++) weights[j] = load_constant((const Quad<float>*)(row(j) + k));
    for (u32 d = 0; d < 4; d++) terms[d] = *(const Lanes*)(in + (k + d) * width);
  };
  const u32 whole = slab.length - slab.length % 4;
  if (whole != 0) load_ahead(0);
  RB_ROLLED
  for (u32 k = 4; k <= whole; k += 4) {
    for (u32 d = 0; d < 4; d++)
      for (u32 j = 0; j < kPanelOutputs; j++) take(j, terms[d], weights[j].at[d]);
    load_ahead(lesser(k, whole - 4));
  }
  RB_ROLLED
  for (u32 k = whole; k < slab.length; k++)
    for (u32 j = 0; j < kPanelOutputs; j++) take(j, *(const Lanes*)(in + k * width), row(j)[k]);
  for (u32 j = 0; j < kPanelOutputs; j++) *(Lanes*)(out + (first + j) * width) = sums[j];
}

#if !RB_DEVICE

template <class Op>
RB_INLINE void score_tile(float* out, const float* in, u32 width, const Slab& slab) {
  static constexpr float kZeros[kPanelRows] = {};
  for (u32 first = 0; first < slab.count; first += kPanelRows)
    each_group<Vector<float>::kLanes>(width, [&](u32 lane, auto vectors) {
      dense_vectors<Op, decltype(vectors)::value, true>(out + first * width + lane, kPanelRows, in + lane, nullptr, slab.row(first), kZeros, slab.length, width, slab.pitch);
    });
}

// score_alone is for a lone query, so its vectors hold rows. It transposes four elements of four rows at a time, and takes
// several such panels at once, since each sum waits for itself.
template <class Op>
RB_INLINE void score_alone(float* out, const float* in, const Slab& slab) {
  using V = Vector<float, 16>::Type;
  constexpr u32 kPanels = kSearchOverrun / 4;
  const u32 whole = slab.length - slab.length % 4;
  for (u32 first = 0; first < slab.count; first += 4 * kPanels) {
    const float* const rows = slab.row(first);
    V sums[kPanels] = {};
    for (u32 k = 0; k < whole; k += 4) {
      __builtin_prefetch(rows + 4 * kPanels * (slab.pitch + k));
      __builtin_prefetch(rows + 4 * kPanels * (slab.pitch + k) + 16);
      __builtin_prefetch(rows + 4 * kPanels * (slab.pitch + k) + 32);
      __builtin_prefetch(rows + 4 * kPanels * (slab.pitch + k) + 48);
      RB_UNROLLED for (u32 p = 0; p < kPanels; p++) {
        auto load = [&](u32 j) { return *(const V*)(rows + u64(4 * p + j) * slab.pitch + k); };
        const V a = load(0), b = load(1), c = load(2), d = load(3);
        const V low = {a[0], b[0], a[1], b[1]}, high = {a[2], b[2], a[3], b[3]}, low2 = {c[0], d[0], c[1], d[1]}, high2 = {c[2], d[2], c[3], d[3]};
        const V columns[4] = {{low[0], low[1], low2[0], low2[1]}, {low[2], low[3], low2[2], low2[3]},
                              {high[0], high[1], high2[0], high2[1]}, {high[2], high[3], high2[2], high2[3]}};
        RB_UNROLLED for (u32 i = 0; i < 4; i++) sums[p] = accumulate<Op>(sums[p], splat<V>(in[k + i]), columns[i]);
      }
    }
    RB_UNROLLED for (u32 p = 0; p < kPanels; p++) ((V*)(out + first))[p] = sums[p];
    for (u32 k = whole; k < slab.length; k++)
      for (u32 j = 0; j < 4 * kPanels; j++) out[first + j] = Op::apply(out[first + j], in[k], rows[u64(j) * slab.pitch + k]);
  }
}

#endif

template <class Op>
RB_INLINE void score(const Tile& t, const SearchArena& at, const Slab& slab) {
  float* const out = t.in_arena<float>(at.scores);
  const float* const in = t.in_arena<float>(at.query);
#if !RB_DEVICE
  if (t.team.size == 1) return t.width == 1 ? score_alone<Op>(out, in, slab) : score_tile<Op>(out, in, t.width, slab);
#endif
  constexpr u32 kLanes = RB_DEVICE ? kLaneMultiple : 1;
  t.each((slab.count + kPanelOutputs - 1) / kPanelOutputs, t.width / kLanes, [&](u32 panel, u32 column) {
    score_block<Op, kLanes>(out + column * kLanes, in + column * kLanes, t.width, slab, panel * kPanelOutputs);
  });
}

// find_highest gives the highest score of each group, once it has made cosines of the products. A row of zeros gets NaN.
template <class Op, u32 kLanes>
RB_INLINE void find_highest(const Tile& t, const SearchArena& at, const Slab& slab) {
  t.each((slab.count + kBestGroup - 1) / kBestGroup, t.width / kLanes, [&](u32 group, u32 column) {
    float highest[kLanes];
    for (float& x : highest) x = float(-infinity());
    for (u32 i = group * kBestGroup, end = lesser(i + kBestGroup, slab.count); i < end; i++) {
      float* const scores = t.in_arena<float>(at.scores + i) + column * kLanes;
      const float norm = kCosine<Op> ? slab.row(i)[slab.length] : 1;
#if !RB_DEVICE
#pragma omp simd
#endif
      for (u32 l = 0; l < kLanes; l++) {
        if constexpr (kCosine<Op>) scores[l] /= norm;
        highest[l] = scores[l] > highest[l] ? scores[l] : highest[l];
      }
    }
    for (u32 l = 0; l < kLanes; l++) t.in_arena<float>(at.highest + group)[column * kLanes + l] = highest[l];
  });
}

// each_page calls body(page, the number of its first row), from the last row's page back, until that returns false.
template <class Body>
RB_INLINE void each_page(const LookupTable& table, Body body) {
  RB_ROLLED
  for (u32 key_bytes = sizeof(Text), first = table.rows; first != 0 && key_bytes-- > 0;) {
    RB_ROLLED
    for (u32 link = table.last_pages()[key_bytes]; link != 0; link = table.page(link - 1).previous)
      if (!body(link - 1, first -= table.page(link - 1).entries)) return;
  }
}

// begin_search checks a lane's query, copies it to the arena, and empties its list.
template <class Op>
RB_INLINE void begin_search(const Tile& t, const Step& s, const SearchArena& at, const LookupTable& table, u32 lane) {
  const u32 length = lane < t.count ? taken_length(table, t.lanes[lane].in) : 0;
  const float* const query = length != 0 ? (const float*)t.lanes[lane].in : nullptr;
  const double norm = norm_of(query, length);
  const u32 status = length == 0 ? kSearchWrongLength : !(norm < infinity()) ? kSearchNotFinite : kCosine<Op> && norm == 0 ? kSearchZeros : 0;
  t.in_arena<i64>(at.status)[lane] = status;
  for (u32 i = 0, n = vector_length(table); i < n; i++)
    t.in_arena<float>(at.query + i)[lane] = status != 0 ? 0 : kCosine<Op> ? float(double(query[i]) / norm) : query[i];
  for (u32 i = 0; i < 2 * s.outputs; i++) t.in_arena<i64>(at.list + 2 * i)[lane] = i < s.outputs ? -1 : i64(to_bits(-infinity()));
}

// end_search counts a lane's rows, and clears the rest of its list.
template <class Op>
RB_INLINE void end_search(const Tile& t, const Step& s, const SearchArena& at, const LookupTable& table, u32 lane) {
  i64 *const rows = t.in_arena<i64>(at.list) + lane, *const scores = rows + s.outputs * t.width, &status = t.in_arena<i64>(at.status)[lane];
  u32 found = 0;
  for (u32 i = 0; i < s.outputs; i++) {
    if (rows[i * t.width] >= 0) found++;
    else rows[i * t.width] = scores[i * t.width] = 0;
  }
  t.in_arena<i64>(at.found)[lane] = found;
  if (!kCosine<Op> && status == 0 && (found < lesser(s.outputs, table.rows) || scores[0] == i64(to_bits(infinity())))) status = kSearchOverflow;
}

// The table does not change during a round, so every thread of the team takes the same turns, and reaches the same barriers.
template <class Op, class, class>
RB_OUTLINE void run_search(const Tile t, const Step s) {
  const LookupTable& table = *(const LookupTable*)t.lookup;
  const SearchArena at(s);
  t.each(1, t.width, [&](u32, u32 lane) { begin_search<Op>(t, s, at, table, lane); });
  t.team.sync();
  u32 beat = coarse_time();
  each_page(table, [&](u32 page, u32 first_row) {
    const LookupPage own = table.page(page);
    RB_ROLLED
    for (u32 first = 0; first < own.entries; first += kSearchSlab) {
      const Slab slab{(const float*)table.data(table.entry(page, first)), lesser(own.entries - first, +kSearchSlab), table.stride(own.key_bytes) / 4, vector_length(table)};
      score<Op>(t, at, slab);
      t.team.sync();
      if (RB_DEVICE || t.width == 1) find_highest<Op, 1>(t, at, slab);
      else find_highest<Op, kLaneMultiple>(t, at, slab);
      t.team.sync();
      run_best<OpCopy, float, i64>(t, {0, at.list, slab.count, first_row + first, s.outputs, {at.scores}, {at.list}, {at.highest}});
      t.beat(beat);
      t.team.sync();
    }
    return true;
  });
  t.each(s.outputs, t.width, [&](u32 place, u32 lane) {
    const i64 row = t.in_arena<i64>(at.list + 2 * place)[lane];
    Text key = {};
    each_page(table, [&](u32 page, u32 first_row) {
      if (row >= first_row) key = table.key_at(table.entry(page, u32(row) - first_row));
      return row >= 0 && row < first_row;
    });
    for (u32 i = 0; i < 8; i++) t.in_arena<u64>(at.keys + 2 * (8 * place + i))[lane] = key.words[i];
  });
  t.team.sync();
  t.each(1, t.width, [&](u32, u32 lane) { end_search<Op>(t, s, at, table, lane); });
}

}  // namespace rb::model
