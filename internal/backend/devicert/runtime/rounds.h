// A kernel's rounds between rings, with the results of handling messages one by one.
//
// One block leads. For each round it merges the inputs, finds each key's state, stamps the messages
// and chains those of equal key. Teams then run whole chains side by side, into a staging area,
// from which the lead block copies the outputs in input order. Other blocks may help with the chains.
//
// Here a message is one record in a ring's slot, and a reader's view is the copy of its slots that the block works on.
// KernelBase provides three steps: plan_round waits for input and room, call runs the handler on one message,
// and publish moves the frontiers, which lets the next kernel or the egress see the outputs.
#pragma once

#include "chains.h"

namespace rb {

// AlignedWork tells the compiler that an entry of the work list can be stored two words at a time.
struct alignas(sizeof(Pair)) AlignedWork : Work {};
static_assert(sizeof(AlignedWork) == sizeof(Work), "");

template <class K>
struct Rounds : Chains<K> {
  using S = KernelBase<K>;
  using C = Chains<K>;
  using C::emitted, C::finished, C::offer, C::slot_of, C::sources, C::work;
  using S::kTickInput, S::kWriters, S::keys, S::meter, S::readers, S::writers, S::room, S::until;

  Group* groups;
  Slot* tick_slots;
  u64 offered;  // what finished reaches once all the rounds so far are done
  u32 group_mask;
  u32 sharers;  // about how many teams share a round that is spread

  // A lone message, the only one of its round, and its results pass through these. On a device they are in shared memory,
  // so one thread can read and write them quickly, and the whole block moves them across PCIe.
  static constexpr u32 kLoneInputBytes = 512, kLoneOutputBytes = 1024;
  alignas(8) u8 lone_input[kLoneInputBytes], lone_outputs[kLoneOutputBytes];
  u8* lone_outboxes[kWriters];  // null where run_serial writes straight to the ring

  u32 count, cutoff, has_new_keys;
  Scanner<S::kBlockThreads> scanner;

  RB_FN void open(const Memory& memory, const KernelPlan& plan, u32 index, u32 block_threads) {
    S::open(memory, plan, index, block_threads > 1);
    work = memory.at<Work>(plan.work);
    groups = memory.at<Group>(plan.groups);
    emitted = memory.at<u32>(plan.emitted);
    sources = memory.at<u32>(plan.sources);
    tick_slots = memory.at<Slot>(plan.tick_slots);
    offer = memory.at<Offer>(plan.offer);
    finished = memory.at<u64>(plan.finished);
    group_mask = plan.group_mask;
    sharers = RB_DEVICE ? 256 : 2;
    offered = count = has_new_keys = 0;
    cutoff = kNone;
    for (u32 w = 0, used = 0; w < kWriters; w++) {
      const u64 bytes = u64(writers[w].max_emits) * writers[w].ring.slots.stride;
      if (block_threads == 1 || writers[w].ring.scope != Scope::kSystem) lone_outboxes[w] = nullptr;
      else if (used + bytes <= kLoneOutputBytes) lone_outboxes[w] = lone_outputs + used, used += bytes;
      else lone_outboxes[w] = writers[w].copier.span_count != 0 ? writers[w].staging : nullptr;
      if (lone_outboxes[w] == writers[w].staging) S::staged_key_words = sizeof(Text) / 8;  // run_serial does not count its keys
    }
  }

  // view_lone_message is for the leader of a block of several threads, once it has planned a round.
  RB_INLINE void view_lone_message() {
    if (S::waiting != 1) return;
    for (u32 i = 0; i < K::kInputs; i++)
      if (readers[i].visible != 0 && readers[i].view.stride <= kLoneInputBytes) readers[i].view_in(lone_input);
  }

  // round handles the messages that plan_round found. With spread, wake_helpers is called once helpers can claim chains.
  template <class WakeHelpers>
  RB_INLINE void round(const Block& block, u8* scratch, bool spread, WakeHelpers wake_helpers) {
    RB_ROLLED
    for (u32 i = 0; block.size > 1 && i < S::kReaders; i++)
      if (S::takes_messages(i)) readers[i].fill_view(block);
    block.sync();
    if (S::is_updating()) {
      if constexpr (K::kUpdates != 0) apply_updates(block);
    } else if (const bool ticks = K::kTicks && S::ticking; ticks || (K::kTileRecords != 0 ? room > 0 : room > 1 && (block.size > 1 || spread))) {
      run_parallel(block, scratch, ticks ? list_ticks(block) : list_messages(block), spread, wake_helpers);
    } else if (K::kTileRecords == 0 && room > 0) {
      if (block.rank < S::team_size(block)) S::as_team(block, scratch, [&](Context& c) { run_serial(c); });
      if (block.size > 1) write_out_lone(block);
    }
    block.sync();
    if (const Team pollers = pollers_of(block); block.rank < pollers.size) S::publish(pollers);
    if (K::kKeyed && S::table_full && keys.can_make_room(S::table_full_at)) keys.make_room(block, scanner, S::table_full_at);
    block.sync();
  }

  // apply_updates is a round of updates. The leader applies them, since each may depend on the one before.
  RB_INLINE void apply_updates(const Block& block) {
    Reader* const updates = readers + S::kFirstUpdate;
    S::lookups().prepare(block, updates, room, &meter.report->heartbeat);
    if (block.rank != 0) return;
    meter.start_handlers();
    S::handled = S::lookups().apply(updates, writers[K::kPorts], keys, S::stamp, room, S::updates_until);
    meter.end_handlers();
  }

  // run_serial is a round for one team, which needs no work list. In a block of several threads it has one message. It ends
  // once coarse_time moves, however slow its messages turn out to be.
  RB_INLINE void run_serial(Context& c) {
    for (u32 w = 0; w < kWriters; w++) {
      const Slots& ring = writers[w].ring.slots;
      c.outboxes[w] = lone_outboxes[w] ? Outbox{{lone_outboxes[w], kNone, ring.stride}, 0} : Outbox{ring, writers[w].tail};
    }
    u64 stamp = S::stamp;
    u32 left = room;
    meter.start_handlers();
    for (const u32 began = coarse_time(); left > 0 && (left == room || coarse_time() == began); left--) {
      u32 input = 0;
      const Slot* message = Reader::first_of(readers, K::kInputs, input);
      if (!message || !before(message->origin, until)) break;
      if constexpr (!RB_DEVICE && K::kLookups != 0)
        if (room > 1 && readers[input].taken % Lookups<K>::kPrefetchMessages == 0) S::lookups().prefetch_rows(input, readers[input]);
      u32 entry = K::kKeyed ? keys.find(message->key, keys.hash(message->key)) : 0;
      const bool is_new = entry == kNone;
      if (is_new && keys.spare() > 0) {
        entry = keys.admit(0, message->key);
        keys.take_spares(1);
      } else if (is_new && keys.can_make_room(message->now)) {
        stop_for_room(message);
        break;
      }
      for (u32 w = 0; w < kWriters; w++) c.outboxes[w].limit = c.outboxes[w].at + writers[w].max_emits;
      stamp = greater(stamp, message->stamp) + 1;
      S::count_marks(entry, S::call(c, message, input, entry, is_new, stamp));
      readers[input].taken++;
    }
    meter.end_handlers();
    S::stamp = stamp;
    S::handled = room - left;
    for (u32 w = 0; w < kWriters; w++) writers[w].written = c.outboxes[w].at - (lone_outboxes[w] ? 0 : writers[w].tail);
  }

  RB_INLINE void write_out_lone(const Block& block) const {
    block.sync();
    RB_ROLLED
    for (u32 w = 0; w < kWriters; w++)
      if (lone_outboxes[w] && writers[w].written != 0) writers[w].fill(block, lone_outboxes[w], nullptr);
  }

  RB_INLINE void stop_for_room(const Slot* message) {
    S::table_full = true;
    S::table_full_at = message->now;
  }

  RB_INLINE u32 list_ticks(const Block& block) {
    u32 from = S::tick_slice.first + S::tick_offset;
    return scanner.prefix_sum(
        block, room, [&](u32 i) { return keys.entry(from + i)->expires > S::tick_cause.now; },
        [&](u32 i, u64 place, u64 live) {
          if (!live) return;
          tick_slots[place] = S::tick_cause;
          tick_slots[place].key = keys.entry(from + i)->key;
          work[place] = {u64(&tick_slots[place]), S::tick_cause.stamp, kTickInput, 0, from + i, 0, u32(place), kNone};
        });
  }

  // list_messages fills in the round's work, in the order of the merge, and returns its length.
  RB_INLINE u32 list_messages(const Block& block) {
    u32 listed = 0;
    for (u32 input = 0; input < K::kInputs; input++) {
      for (u32 position = block.rank; position < readers[input].visible; position += block.size) {
        const Slot* slot = readers[input].peek(position);
        u32 place = position;
        for (u32 other = 0; other < K::kInputs; other++)
          if (other != input) place += readers[other].count_ahead_of(slot, other < input);
        if (place >= room || !before(slot->origin, until)) break;
        *(AlignedWork*)&work[place] = {{u64(slot), slot->stamp, input, position, 0, 0, place, kNone}};
        listed = greater(listed, place + 1);
      }
    }
    if (listed != 0) atomic_max(&count, listed);
    block.sync();
    u32 n = count;
    if constexpr (K::kKeyed) n = find_keys(block, n);
    if (K::kInputs == 1 && block.rank == 0) readers[0].taken = n;
    for (u32 input = 0; K::kInputs > 1 && input < K::kInputs; input++) {
      u32 taken = 0;
      for (u32 i = block.rank; i < n; i += block.size)
        if (work[i].input == input) taken = work[i].position + 1;
      if (taken != 0) atomic_max(&readers[input].taken, taken);
    }
    return n;
  }

  // find_keys chains equal keys and gives each chain its entry. It returns how many messages can run.
  RB_INLINE u32 find_keys(const Block& block, u32 n) {
    for (u32 i = block.rank; i < n; i += block.size) {
      u32 hash = keys.hash(slot_of(i)->key);
      work[i].group = join_group(i, hash);
      work[i].entry = keys.find(slot_of(i)->key, hash);
      if (work[i].entry == kNone) atomic_max(&has_new_keys, 1);
    }
    block.sync();
    for (u32 i = block.rank; i < n; i += block.size) {
      work[i].first = groups[work[i].group].first - 1;
      work[i].next = next_of_key(i, n);
      prefetch(slot_of(i) + 1);  // the record
    }
    block.sync();
    for (u32 i = block.rank; i < n; i += block.size)
      if (work[i].first == i) groups[work[i].group] = {};
    return has_new_keys ? admit_keys(block, n) : n;
  }

  RB_INLINE u32 join_group(u32 i, u32 hash) {
    for (u32 cell = hash & group_mask;; cell = (cell + 1) & group_mask) {
      u32 member = compare_swap(&groups[cell].first, 0, i + 1);
      if (member != 0 && !same_key(slot_of(i)->key, slot_of(member - 1)->key)) continue;
      if (member > i + 1) atomic_min(&groups[cell].first, i + 1);
      work[i].sibling = exchange(&groups[cell].newest, i + 1) - 1;
      return cell;
    }
  }

  // next_of_key searches two ways at once: along the round, which is short for a hot key,
  // and through the key's group, which is short for a rare one.
  RB_INLINE u32 next_of_key(u32 i, u32 n) const {
    u32 group = work[i].group, nearest = kNone;
    for (u32 later = i + 1, member = groups[group].newest - 1; later < n && member != kNone; later++, member = work[member].sibling) {
      if (work[later].group == group) return later;
      if (member > i) nearest = lesser(nearest, member);
    }
    return nearest;
  }

  // admit_keys admits new keys in input order. Whether room can be made for one more
  // depends on every message before it, so the round is cut short there. A new key counts as forgotten until its call has run.
  RB_INLINE u32 admit_keys(const Block& block, u32 n) {
    u32 spare = keys.spare();
    u32 wanted = scanner.prefix_sum(
        block, n, [&](u32 i) { return work[i].first == i && work[i].entry == kNone; },
        [&](u32 i, u64 nth, u64 is_new) {
          if (is_new && nth < spare) work[i].entry = keys.admit(u32(nth), slot_of(i)->key), work[i].marks = S::kForgot;
        });
    if (block.rank == 0) keys.take_spares(lesser(wanted, spare));
    if (wanted <= spare) return n;
    const bool may_free = K::kForgets || (K::kFails && spare > 0);
    for (u32 i = block.rank; i < n; i += block.size)
      if (work[work[i].first].entry == kNone && (keys.can_make_room(slot_of(i)->now) || (may_free && i > 0))) atomic_min(&cutoff, i);
    block.sync();
    if (cutoff == kNone) return n;
    if (block.rank == 0) stop_for_room(slot_of(cutoff));
    return cutoff;
  }

  template <class WakeHelpers>
  RB_INLINE void run_parallel(const Block& block, u8* scratch, u32 n, bool spread, WakeHelpers wake_helpers) {
    stamp_work(block, n);
    if (block.rank == 0) {
      count = has_new_keys = 0;
      cutoff = kNone;
      if (n > 0) S::stamp = work[n - 1].stamp;
      S::handled = n;
      meter.start_handlers();
    }
    u32 size = S::team_size(block), teams = block.size / size;
    u32 units = n;
    if constexpr (K::kTileRecords != 0) units = list_tiles(block, n, spread ? sharers : 1);
    spread = spread && units > teams;
    if (spread && block.rank == 0) {
      release_fence(Scope::kDevice);
      store_after_fence(&offer->claims, u64(units) << 32);  // pairs with the add in claim_units
      offered += units;
      wake_helpers();
    }
    if (spread) block.sync();
    S::as_team(block, scratch, [&](Context& c) {
      if (spread) C::claim_units(c);
      else
        for (u32 i = block.rank / size; i < units; i += teams) C::run_unit(c, i, units);
    });
    if (spread && block.rank == 0) await_helpers();
    block.sync();
    if (block.rank == 0) meter.end_handlers();
    RB_ROLLED
    for (u32 w = 0; w < kWriters; w++) write_out(block, w, n);
    for (u32 i = block.rank; K::kKeyed && i < n; i += block.size) S::count_marks(C::entry_of(i), work[i].marks);
  }

  // list_tiles divides a model's chains evenly among so many teams, and returns the number of tiles.
  RB_INLINE u32 list_tiles(const Block& block, u32 n, u32 teams) {
    auto divide_up = [](u32 a, u32 b) { return (a + b - 1) / b; };
    u32 chains = n;
    if constexpr (K::kKeyed)
      chains = scanner.prefix_sum(
          block, n, [&](u32 i) { return work[i].first == i; },
          [&](u32 i, u64 place, u64 is_first) {
            if (is_first) sources[place] = i;
          });
    if (chains == 0) return 0;
    constexpr u32 kLeast = RB_DEVICE ? 8 : kLaneMultiple;  // a smaller tile would take about as long
    const u32 most = RB_DEVICE ? u32(lesser<u64>(((const ModelParams*)S::params)->device_tile, +K::kTileRecords)) : K::kTileRecords;
    const u32 tiles = divide_up(divide_up(chains, most), teams) * teams;
    const u32 tile_chains = lesser(divide_up(divide_up(chains, tiles), kLeast) * kLeast, most);
    if (block.rank == 0) offer->messages = n, offer->chains = chains, offer->tile_chains = tile_chains;
    block.sync();
    return divide_up(chains, tile_chains);
  }

  RB_INLINE void await_helpers() const {
    for (u32 polls = 0; load_relaxed(finished) != offered; polls++)
      if (polls >= kEagerPolls) relax(100);
    load_acquire(finished, Scope::kDevice);  // pairs with the last add in claim_units
  }

  // Stamp i is max(stamp i-1, its cause's) + 1. With n-i added to each cause's, that is a running maximum.
  RB_INLINE void stamp_work(const Block& block, u32 n) {
    scanner.scan(
        block, n, [&](u32 i) { return work[i].stamp + (n - i); }, [](u64 a, u64 b) { return greater(a, b); },
        [&](u32 i, u64 earlier, u64 own) { work[i].stamp = greater(S::stamp + n, greater(earlier, own)) - (n - i) + 1; });
  }

  // write_out packs a writer's staged slots into its ring.
  RB_INLINE void write_out(const Block& block, u32 w, u32 n) {
    Writer& writer = writers[w];
    const u32* emits_of = emitted + w * S::max_batch;
    u32 own = 0;
    for (u32 i = block.rank; i < n; i += block.size) own += emits_of[i];
    if (own != 0) atomic_add(&writer.written, own);
    block.sync();
    if (writer.written == 0) return;
    const bool has_gaps = writer.written != n * writer.max_emits;
    if (has_gaps)
      scanner.prefix_sum(
          block, n, [&](u32 i) { return emits_of[i]; },
          [&](u32 i, u64 place, u64 emits) {
            for (u32 e = 0; e < emits; e++) sources[place + e] = i * writer.max_emits + e;
          });
    writer.fill(block, writer.staging, has_gaps ? sources : nullptr);
  }
};

}  // namespace rb
