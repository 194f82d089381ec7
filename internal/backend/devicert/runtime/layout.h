// Code generated from internal/backend/shm/layout.go and package program, which explain it. DO NOT EDIT.
#pragma once

#include "platform.h"

namespace rb {

using Address = u64;

struct Text {
  u64 words[8];
};

constexpr u32 kShared = 0u;
constexpr u32 kImage = 1u;
constexpr u32 kHeap = 2u;
constexpr u32 kTables = 3u;
constexpr u32 kGrown = 4u;
constexpr u32 kRegionShift = 61u;
constexpr u32 kMemoryRetryGap = 1000000000u;
constexpr u32 kEntriesPerHeartbeat = 65536u;
constexpr u32 kActivityRange = 256u;
constexpr u32 kStart = 4294967196u;
constexpr u32 kFirstKeyLimit = 1024u;
constexpr u32 kWantsInput = 1u;
constexpr u32 kWantsRoom = 2u;
constexpr u32 kDoorbellStop = 1u;
constexpr u32 kDoorbellNoLinger = 2u;
constexpr u32 kParkedBytes = 1024u;
constexpr u32 kLineBytes = 128u;
constexpr u32 kCommandDescribe = 0u;
constexpr u32 kCommandCopy = 1u;
constexpr u32 kCommandRestore = 2u;
constexpr u32 kCommandAllocate = 3u;
constexpr u32 kCommandGrow = 4u;
constexpr u32 kCommandResume = 5u;
constexpr u32 kCommandFind = 6u;
constexpr u32 kFaultFailed = 1u;
constexpr u32 kFaultIndex = 2u;
constexpr u32 kFaultDivide = 3u;
constexpr u32 kFaultShift = 4u;
constexpr u32 kFaultEmits = 5u;
constexpr u32 kFaultKeys = 6u;
constexpr u32 kFaultMemory = 7u;
constexpr u32 kPanelOutputs = 8u;
constexpr u32 kBestGroup = 32u;
constexpr u32 kFaultNotWhole = 8u;
constexpr u32 kFaultOutOfRange = 9u;
constexpr u32 kFaultWrongCount = 10u;
constexpr u32 kFaultRows = 11u;
constexpr u32 kLookupLastAt = 128u;
constexpr u32 kLookupPagesAt = 384u;
constexpr u32 kLeastPrefetchedRows = 16384u;
constexpr u32 kFaultRowMemory = 14u;
constexpr u32 kLookupPages = 0u;
constexpr u32 kLookupIndex = 1u;
constexpr u32 kLookupData = 2u;
constexpr u32 kLookupParts = 3u;
constexpr u32 kLookupSegmentShift = 14u;
constexpr u32 kLookupStepShift = 4u;
constexpr u32 kLookupMaxSegments = 304u;
constexpr u32 kFaultVectorLength = 12u;
constexpr u32 kFaultVectorRange = 13u;
constexpr u32 kSearchOverrun = 16u;
constexpr u32 kFaultLongKey = 15u;
constexpr u32 kFaultLongRowKey = 16u;
constexpr u32 kLongKeyMark = 255u;
constexpr u32 kSearchSlab = 512u;
constexpr u32 kSearchWrongLength = 1u;
constexpr u32 kSearchNotFinite = 2u;
constexpr u32 kSearchZeros = 3u;
constexpr u32 kSearchOverflow = 4u;
constexpr u32 kLogSlots = 128u;

struct Slot {
  u32 origin;
  u8 padding4[4];
  u64 stamp;
  i64 now;
  Text key;
};
static_assert(sizeof(Slot) == 88, "");

struct Fault {
  u32 code;
  u32 line;
  u32 detail;
};
static_assert(sizeof(Fault) == 12, "");

struct Tick {
  u32 first;
  u32 count;
};
static_assert(sizeof(Tick) == 8, "");

struct Growth {
  u32 capacity;
  u32 indexed;
  Address entries;
  Address index;
  Address free;
};
static_assert(sizeof(Growth) == 32, "");

struct StateHeader {
  u64 stamp;
  i64 next_sweep;
  u32 used;
  u32 limit;
  u32 free_at;
  u32 free_end;
  u64 forgot;
};
static_assert(sizeof(StateHeader) == 40, "");

struct Command {
  u64 done;
  u64 kind;
  Address from;
  Address to;
  u64 words;
  i64 clock;
  StateHeader state_header;
  Growth growth;
};
static_assert(sizeof(Command) == 120, "");

struct Control {
  u64 doorbell;
  u8 padding8[120];
  u32 executor_asleep;
  u8 padding132[124];
  u32 outlet_asleep;
  u8 padding260[124];
  Command command;
};
static_assert(sizeof(Control) == 504, "");

struct Report {
  u64 rounds;
  u64 messages;
  u64 keys;
  u64 busy;
  u64 queue;
  u64 handler;
  u64 launches;
  u64 fences;
  u64 heartbeat;
  u64 resident;
  u64 entries;
  i64 ticked;
  u64 memory_requests;
};
static_assert(sizeof(Report) == 104, "");

struct RingPlan {
  Address slots;
  Address head;
  u32 mask;
  u32 stride;
};
static_assert(sizeof(RingPlan) == 24, "");

struct Span {
  u32 first;
  u32 words;
  u32 array_at;
  u32 elem_bytes;
  u32 count_at;
  u32 count_bytes;
};
static_assert(sizeof(Span) == 24, "");

struct CopyPlan {
  u32 leading_words;
  u32 span_count;
  Address spans;
};
static_assert(sizeof(CopyPlan) == 16, "");

struct InputPlan {
  RingPlan ring;
  Address cursor;
  Address mirror;
  Address gauge;
  CopyPlan copy;
  u32 lookup;
  u32 direct;
};
static_assert(sizeof(InputPlan) == 72, "");

struct OutputPlan {
  RingPlan ring;
  Address cursors;
  Address staging;
  Address gauge;
  CopyPlan copy;
  u32 readers;
  u32 max_emits;
};
static_assert(sizeof(OutputPlan) == 72, "");

struct KernelPlan {
  Address params;
  Address inputs;
  Address lookups;
  Address probes;
  u64 probe_count;
  Address outputs;
  Address logs;
  Address entries;
  Address index;
  Address free;
  Address segments;
  Address starved;
  Address activity;
  u64 activity_mask;
  Address work;
  Address groups;
  Address emitted;
  Address sources;
  Address tick_slots;
  Address offer;
  Address finished;
  Address report;
  Address parked;
  Address flushed;
  i64 linger;
  u32 full_round;
  u32 max_iterations;
  u32 origin_mask;
  u32 sequential;
  i64 ttl;
  i64 sweep_gap;
  i64 period;
  u64 seed;
  u32 max_keys;
  u32 entry_stride;
  u32 max_batch;
  u32 group_mask;
  u32 reserved_keys;
  u32 capacity;
  u64 segment_shift;
};
static_assert(sizeof(KernelPlan) == 280, "");

struct Entry {
  Text key;
  i64 expires;
};
static_assert(sizeof(Entry) == 72, "");

struct Work {
  u64 slot;
  u64 stamp;
  u32 input;
  u32 position;
  u32 entry;
  u32 group;
  u32 first;
  u32 next;
  u32 marks;
  u32 sibling;
};
static_assert(sizeof(Work) == 48, "");

struct Group {
  u32 first;
  u32 newest;
};
static_assert(sizeof(Group) == 8, "");

struct Offer {
  u64 claims;
  u32 messages;
  u32 chains;
  u32 tile_chains;
  u8 padding20[4];
};
static_assert(sizeof(Offer) == 24, "");

struct LookupHeader {
  u64 seed;
  u64 index_at;
  u64 data_at;
  u32 row_bytes;
  u32 unit_shift;
  u32 page_shift;
  u32 place_mask;
  u32 cells;
  u32 rows;
  u32 max_rows;
  u32 pages;
  u32 free_page;
  u32 segmented;
  u32 least_length;
  u32 most_length;
  u32 row_limit;
  u32 full_pages;
};
static_assert(sizeof(LookupHeader) == 80, "");

struct LookupPage {
  u32 key_bytes;
  u32 entries;
  u32 previous;
  u8 padding12[4];
};
static_assert(sizeof(LookupPage) == 16, "");

struct LookupPlan {
  Address table;
  Address field;
  Address update;
  Address rows;
  Address request;
  LookupHeader empty;
};
static_assert(sizeof(LookupPlan) == 120, "");

struct LookupProbe {
  u32 input;
  u32 field_at;
  u32 key_at;
};
static_assert(sizeof(LookupProbe) == 12, "");

struct LookupGrant {
  u64 bytes[3];
};
static_assert(sizeof(LookupGrant) == 24, "");

struct LookupSegments {
  u32 first_cells[4096];
  LookupGrant granted;
  u64 pointers[912];
};
static_assert(sizeof(LookupSegments) == 23704, "");

struct Bounds {
  u64 index;
  u32 length;
  u32 negative;
};
static_assert(sizeof(Bounds) == 16, "");

struct FaultRecord {
  Fault fault;
  u8 padding12[4];
  Bounds bounds;
};
static_assert(sizeof(FaultRecord) == 32, "");

struct LogQueue {
  u64 tail;
  u64 dropped;
  u8 padding16[112];
  u64 cursor;
  u8 padding136[120];
};
static_assert(sizeof(LogQueue) == 256, "");

struct LogLine {
  Slot message;
  u64 order;
};
static_assert(sizeof(LogLine) == 96, "");

struct LogWriter {
  Address queue;
  u64 lines;
  u64 calls;
  u64 room;
  u64 tail;
  u64 dropped;
};
static_assert(sizeof(LogWriter) == 48, "");

struct Header {
  u32 steps;
  u32 computing;
  u32 total;
  u32 failure;
};
static_assert(sizeof(Header) == 16, "");

struct Operand {
  u32 at;
  u32 constant;
  u32 index;
  u32 offsets;
};
static_assert(sizeof(Operand) == 16, "");

struct Step {
  u32 routine;
  u32 out;
  u32 count;
  u32 depth;
  u32 outputs;
  Operand a;
  Operand b;
  Operand c;
};
static_assert(sizeof(Step) == 68, "");

struct TreeRef {
  u32 splits;
  u32 leaves;
  u32 first_leaf;
  u32 irregular;
};
static_assert(sizeof(TreeRef) == 16, "");

}  // namespace rb
