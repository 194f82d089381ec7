// What a resident kernel keeps between rounds, and how its leader opens and closes one.
#pragma once

#include "activity.h"
#include "context.h"
#include "command.h"
#include "log.h"
#include "lookups.h"
#include "meter.h"
#include "scan.h"

namespace rb {

enum class Readiness { kNoInput, kNoRoom, kLingering, kReady };

// KernelBase is in memory that a block shares. The leader writes it; other threads read it after a sync.
template <class K>
struct KernelBase {
  static constexpr u32 kReaders = K::kInputs + K::kTicks + K::kUpdates;  // in that order
  static constexpr u32 kWriters = K::kPorts + 1;                         // faults come last
  static constexpr u32 kTickInput = K::kInputs, kFirstUpdate = Lookups<K>::kFirstUpdate;
  static constexpr u32 kBlockThreads = K::kThreads > 32 ? K::kThreads : 256;  // on a GPU; the most on a host

  Memory memory;
  const u8* params;
  i64 period;
  u32 index, max_batch;
  bool sequential;
  Reader readers[kReaders];
  Writer writers[kWriters];
  Keys keys;
  Activity activity;
  Meter meter;
  Posts<kReaders + kWriters + Meter::kMostPosts> posts;

  u64 stamp;
  u32 frontier;     // every message of an earlier origin has been handled
  bool backlogged;  // some message of the frontier's origin is still waiting
  u32 tick_offset;  // entries of the waiting tick that are done
  mutable u32 staged_key_words;  // of the longest key that the lead block has staged; any of its threads may raise it
  u32 last_command;  // the number of the last command that it accepted

  // Batch processing.
  i64 linger, due;  // due is when the waiting messages have lingered enough, or 0
  u32 full_round;
  u32 overdue;  // messages that have lingered already, and that a short round left
  bool no_linger;  // as the doorbell last said

  // The current round.
  u32 bound;  // the lowest frontier of the inputs
  u32 until;  // the bound, or the origin of a tick or an update before it; in a round of updates, of a tick or a record
  u32 room;   // the most messages that it may take
  u32 waiting, handled;
  bool ticking;
  bool updating;      // it has only updates of lookups
  u32 updates_until;  // those of earlier origins may be applied
  bool table_full;  // it stopped at a new key for which room may be made
  i64 table_full_at;
  Slot tick_cause;
  Tick tick_slice;

  RB_FN void open(const Memory& regions, const KernelPlan& plan, u32 kernel, bool mirror) {
    memory = regions;
    index = kernel;
    sequential = plan.sequential;
    linger = plan.linger;
    full_round = plan.full_round;
    meter.open(memory, plan);
    params = memory.at<u8>(plan.params);
    period = plan.period;
    max_batch = plan.max_batch;
    for (u32 i = 0; i < kReaders; i++) readers[i].open(memory, memory.at<InputPlan>(plan.inputs)[i], mirror && !(K::kTicks && i == kTickInput));
    for (u32 i = 0; i < kWriters; i++) writers[i].open(memory, memory.at<OutputPlan>(plan.outputs)[i]);
    keys.open(memory, plan);
    if (K::kTicks) activity.open(memory, plan);
    stamp = 0;
    frontier = kStart;
    backlogged = updating = no_linger = false;
    due = tick_offset = staged_key_words = last_command = overdue = 0;
  }

  RB_INLINE Lookups<K> lookups() const { return {memory, ((const KernelPlan*)memory.regions[kImage])[index]}; }

  RB_INLINE LogWriter* logs() const { return memory.at<LogWriter>(((const KernelPlan*)memory.regions[kImage])[index].logs); }

  RB_INLINE void bind_lookups(bool restored) const {
    if constexpr (K::kLookups != 0) lookups().bind(restored);
  }

  // accept_command reads the doorbell, and reports whether it holds a new command for this kernel. If so, serve_command must follow.
  RB_INLINE bool accept_command(u64 doorbell) {
    no_linger = doorbell & kDoorbellNoLinger;
    if (u32(doorbell >> 32) == last_command || u32(doorbell) >> 2 != index) return false;
    last_command = u32(doorbell >> 32);
    return true;
  }

  RB_FN void serve_command(const Block& block) {
    run_command(block, memory, keys, stamp);
    if (block.rank != 0) return;
    bind_lookups(!RB_DEVICE && memory.control()->command.kind == kCommandRestore);
    posts.clear(), meter.record_keys(posts, keys.taken()), posts.store(Team{0, 1});
    release_fence(Scope::kSystem);
    store_after_fence(&memory.control()->command.done, last_command);  // pairs with conn.awaitCommand in package child
  }

  // poll_inputs polls the inputs one after another, and then plans a round.
  RB_INLINE Readiness poll_inputs(u32 max_messages) {
    for (Reader& reader : readers) reader.see(load_acquire(reader.ring.head, reader.ring.scope));
    return plan_round(max_messages);
  }

  // plan_round plans a round of up to max_messages. It takes only whole origins, and only as many messages as have room for
  // their worst case, so a round never waits.
  RB_INLINE Readiness plan_round(u32 max_messages) {
    for (u32 i = 0; i < kReaders; i++)
      if (i == 0 || before(readers[i].frontier, bound)) bound = readers[i].frontier;
    if (bound == frontier || ((K::kKeyed || K::kUpdates != 0) && keys.awaits_memory)) return Readiness::kNoInput;
    look_for_tick();
    if constexpr (K::kUpdates != 0) look_for_updates();
    waiting = 0;
    if (is_updating()) {
      room = 0;
      for (u32 i = kFirstUpdate; i < kReaders; i++) room += readers[i].tail - readers[i].next;
      room = lesser(room, max_batch);
    } else {
      for (u32 i = 0; i < K::kInputs; i++) waiting += readers[i].tail - readers[i].next;
      if (linger != 0 && lingers()) return Readiness::kLingering;
      room = lesser(ticking ? entries_to_tick() : waiting, lesser(max_messages, max_batch));
    }
    bool wanted = room != 0;
    for (u32 i = is_updating() ? K::kPorts : 0; i < kWriters; i++) room = writers[i].room(memory, room);
    if (wanted && room == 0 && backlogged) return Readiness::kNoRoom;
    for (u32 i = 0; i < kReaders; i++) {  // look at one message more than fits, since its origin is the next frontier
      readers[i].visible = ticking || is_updating() != (i >= kFirstUpdate) ? 0 : lesser(readers[i].tail - readers[i].next, room + 1);
      readers[i].taken = 0;
    }
    if (K::kLogs != 0 && room != 0) open_logs(memory, logs(), K::kLogs);
    table_full = false;
    handled = 0;
    fence_if_sequential();
    if (room != 0) meter.began = nanoseconds();
    return Readiness::kReady;
  }

  // lingers reports whether to wait for a fuller round. Nothing that comes later can pass a waiting tick or update.
  RB_INLINE bool lingers() {
    if (overdue != 0 || waiting == 0) return false;
    if (waiting < full_round && until == bound && !no_linger) {
      i64 now = nanoseconds();
      if (due == 0) due = now + linger;
      if (now < due) return true;
    }
    due = 0;
    overdue = lesser(waiting, full_round);
    return false;
  }

  RB_INLINE void fence_if_sequential() {
    if (sequential) full_fence(), meter.totals.fences++;
  }

  RB_INLINE void look_for_tick() {
    until = bound;
    ticking = false;
    if constexpr (K::kTicks) {
      const Reader& ticks = readers[kTickInput];
      if (ticks.next == ticks.tail || !before(ticks.peek(0)->origin, bound)) return;
      tick_cause = *ticks.peek(0);
      tick_slice = *(const Tick*)(ticks.peek(0) + 1);
      until = tick_cause.origin;
      ticking = until == frontier;
      if (!ticking) return;
      activity.note_slice(tick_cause.now, tick_slice);
      const u32 from = tick_slice.first + tick_offset;
      tick_offset += activity.next_active(from, from + entries_to_tick()) - from;
    }
  }

  RB_INLINE bool is_updating() const { return K::kUpdates != 0 && updating; }

  // look_for_updates makes this a round of updates if one comes next, and otherwise ends it at the next. So no handler runs
  // while a table changes. An origin's updates come before its records.
  RB_INLINE void look_for_updates() {
    u32 update = until, record = until;
    for (u32 i = kFirstUpdate; i < kReaders; i++) update = readers[i].earlier_origin(update);
    updating = false;
    if (update == until) return;
    for (u32 i = 0; i < K::kInputs; i++) record = readers[i].earlier_origin(record);
    updating = !before(record, update);
    updates_until = record == until ? until : record + 1;
    until = updating ? record : update;
  }

  RB_INLINE u32 entries_to_tick() const {
    u32 from = tick_slice.first + tick_offset;
    return greater(from, lesser(tick_slice.first + tick_slice.count, keys.used)) - from;
  }

  // publish ends a round. The frontier moves even if it read and wrote nothing. The pollers call it together.
  RB_INLINE void publish(const Team& pollers) {
    if (pollers.rank == 0) post_progress();
    pollers.sync();
    release_fence(posts.scope);
    posts.store(pollers);
    pollers.sync();
    if (pollers.rank == 0) fence_if_sequential();
  }

  RB_INLINE void post_progress() {
    if (meter.flushed && handled != 0) meter.record_queue_time(oldest_origin());
    if (K::kTicks && ticking) advance_tick();
    else advance_frontier();
    fence_if_sequential();
    Scope scope = Scope::kDevice;
    for (u32 i = 0; i < kWriters; i++)
      if (writers[i].written != 0 && writers[i].ring.scope == Scope::kSystem) scope = Scope::kSystem;
    if (K::kLogs != 0 && handled != 0 && publish_logs(memory, logs(), K::kLogs)) scope = Scope::kSystem;
    if (K::kKeyed && keys.report_used() && K::kTicks) scope = Scope::kSystem;  // pairs with Inlet.TickReady
    if (K::kTicks && ticking && handled != 0) store_relaxed((u64*)&keys.report->ticked, tick_cause.now), scope = Scope::kSystem;  // likewise
    posts.clear(), posts.scope = scope;
    for (u32 i = 0; i < kWriters; i++) writers[i].publish(posts, frontier);
    for (u32 i = 0; i < kReaders; i++) readers[i].release(posts);
  }

  static RB_INLINE bool takes_messages(u32 reader) { return reader < K::kInputs || reader >= kFirstUpdate; }

  RB_INLINE u32 oldest_origin() const {
    u32 oldest = until;  // a tick's own
    for (u32 i = 0; i < kReaders; i++)
      if (takes_messages(i) && readers[i].taken != 0 && before(readers[i].peek(0)->origin, oldest)) oldest = readers[i].peek(0)->origin;
    return oldest;
  }

  // report tells the worker of a round that was published. The pollers call it together.
  RB_INLINE void report(const Team& pollers) {
    if (pollers.rank == 0) {
      posts.clear();
      if (K::kKeyed) meter.record_keys(posts, keys.taken());
      for (u32 i = 0; handled != 0 && i < kReaders; i++)
        if (takes_messages(i) && readers[i].taken != 0) posts.add(readers[i].gauge, readers[i].next);
      for (u32 i = 0; handled != 0 && i < K::kPorts; i++)
        if (writers[i].gauge) posts.add(writers[i].gauge, writers[i].tail);
      if (handled != 0) meter.record_round(posts, handled);
    }
    pollers.sync();
    posts.store(pollers);
  }

  // The frontier must be exact: were it to lag, a merge could wait on it with this kernel's ring full.
  RB_INLINE void advance_frontier() {
    frontier = until;
    for (u32 i = 0; i < kReaders; i++) {
      const Reader& reader = readers[i];
      if (takes_messages(i) && reader.taken < reader.visible && before(reader.peek(reader.taken)->origin, frontier)) frontier = reader.peek(reader.taken)->origin;
    }
    backlogged = frontier != bound;
    if (!is_updating()) overdue -= lesser(overdue, handled);
  }

  RB_INLINE void advance_tick() {
    tick_offset += room;
    backlogged = entries_to_tick() != 0;
    if (backlogged) return;
    tick_offset = 0;
    readers[kReaders - K::kUpdates - 1].taken = 1;
    frontier++;
  }

  RB_INLINE Context context(const Team& team, u8* scratch, Outbox* outboxes) const {
    Context c{};
    c.team = team;
    c.scratch = scratch;
    c.tables = memory.regions[kTables];
    c.period = period;
    c.outboxes = outboxes;
    return c;
  }

  // The marks that a call can leave on its entry. A key that was forgotten, and is not yet freed, is revived by a call that succeeds.
  static constexpr u32 kForgot = 1, kRevived = 2;

  // count_marks tells the table of one call's marks on an entry. Any thread of the lead block may call it.
  RB_INLINE void count_marks(u32 entry, u32 marks) {
    if (K::kTicks) activity.note_call(entry);
    if (marks & kForgot) atomic_max(&keys.forgot, 1), atomic_add(&keys.forgotten, 1);
    if (marks & kRevived) atomic_add(&keys.forgotten, ~0u);
  }

  // call hands one message to its handler, and returns its marks.
  // A keyed kernel's entry is kNone if the table refused the key, and is_new if the table admitted the key for this message.
  RB_INLINE u32 call(Context& c, const Slot* message, u32 input, u32 entry_index, bool is_new, u64 message_stamp) const {
    c.message = message;
    c.stamp = message_stamp;
    c.emit_at = message->now - (K::kTicks && input == kTickInput);  // a tick's results belong to the period that it closes
    c.fault = {};
    c.unwinding = c.forget = false;
    Entry* entry = K::kKeyed && entry_index != kNone ? keys.entry(entry_index) : nullptr;
    u8* state = entry ? (u8*)(entry + 1) : nullptr;
    const i64 expires = entry ? entry->expires : 0;
    if (K::kKeyed && !entry) {
      c.fail(keys.refusal(), 0);
    } else if (input != kTickInput) {
      if constexpr (K::kKeyed) keys.template refresh<K::kStateBytes>(entry, message->now);
      K::handle(c, params, state, input, readers[input].record_of(message));
    } else if constexpr (K::kTicks) {
      K::tick(c, params, state);
    }
    if (c.fault.code != 0) {  // the fault is all that remains of the call
      for (u32 w = 0; w + 1 < kWriters; w++) c.outboxes[w].at = c.outboxes[w].limit - writers[w].max_emits;
      FaultRecord& record = *(FaultRecord*)c.emit(K::kPorts, message->key, 0);
      record.fault = c.fault, record.bounds = c.bounds();
      c.period = period;
      if (entry) entry->expires = expires;
      c.forget = is_new;
    }
    if (!K::kKeyed || !entry) return 0;
    const u32 marks = expires == Keys::kForgotten && !is_new && c.fault.code == 0 ? kRevived : 0;
    if (!c.forget) return marks;
    entry->expires = Keys::kForgotten;
    return marks | kForgot;
  }

  // as_team runs body on a team's leader, while the rest of the team follows it into its loops. All of a model's team runs it.
  template <class Body>
  RB_INLINE void as_team(const Block& block, u8* scratch, Body body) const {
    Outbox outboxes[kWriters + (K::kLogs != 0)];
    if constexpr (K::kLogs != 0) outboxes[kWriters] = log_outbox(logs());
    Context c = context(team_of(block, team_size(block)), scratch, outboxes);
    if constexpr (K::kThreads > 1 && K::kTileRecords == 0) {
      if (c.team.rank != 0) return K::follow(c, params);
    }
    body(c);
    if constexpr (K::kThreads > 1 && K::kTileRecords == 0) {
      if (c.team.size > 1) K::release_followers(c);
    }
  }

  static RB_INLINE u32 team_size(const Block& block) { return lesser(+K::kThreads, block.size); }
};

}  // namespace rb
