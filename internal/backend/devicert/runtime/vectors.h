// A lookup whose rows are vectors, each followed by its norm. vectors.go in package lookup is the specification.
#pragma once

#include "lookup_table.h"
#include "model_math.h"

namespace rb {

// vector_length returns the length that vectors must have now, or 0 if the next row chooses it.
RB_INLINE u32 vector_length(const LookupTable& table) {
  return table.rows != 0 || table.least_length == table.most_length ? table.row_bytes / 4 - 1 : 0;
}

// length_at is where an update or a query has its vector's length. An update's mark of a delete follows that.
RB_INLINE u32 length_at(const LookupTable& table) { return (4 * table.most_length + 7) / 8 * 8; }

// taken_length returns the length of a record's vector, or 0 if the table takes none of that length.
RB_INLINE u32 taken_length(const LookupTable& table, const u8* record) {
  const u64 length = *(const u64*)(record + length_at(table));
  const u32 wanted = vector_length(table);
  return (wanted != 0 ? length == wanted : length <= table.most_length) ? u32(length) : 0;
}

RB_INLINE double norm_of(const float* vector, u32 length) {
  double squares = 0;
  for (u32 i = 0; i < length; i++) squares += double(vector[i]) * double(vector[i]);
  return model::sqrt(squares);
}

// update_vector puts or deletes a key's vector, and returns why not or a fault of code 0.
RB_INLINE Fault update_vector(LookupTable& table, const Text& key, const u8* update, u32 input) {
  go::aliasing_barrier();  // a projection may have written the update as words
  if (update[length_at(table) + 8] != 0) return table.remove(key), Fault{};
  const u32 length = taken_length(table, update);
  if (length == 0) return {kFaultVectorLength, input, vector_length(table)};
  const double norm = norm_of((const float*)update, length);
  if (!(norm < 0x1p127)) return {kFaultVectorRange, input, 0};
  table.row_bytes = 4 * length + 4;
  table.max_rows = u32(lesser<u64>(table.row_limit, u64(table.full_pages) * ((1u << table.page_shift) / table.stride(sizeof(Text) - 1))));
  if (const u32 code = table.put(key, update); code != 0) return {code, input, code == kFaultRows ? table.max_rows : 0};
  ((float*)table.find(key))[length] = float(norm);
  go::aliasing_barrier();  // the next update reads this word with the key after it
  return {};
}

}  // namespace rb
