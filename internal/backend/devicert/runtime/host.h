// What an executor on CPU threads needs from Linux. It includes only C headers, which compile quickly.
#pragma once

#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#include "rings.h"

namespace rb {

// The files that the worker passes, as packages child and native number them.
constexpr int kRepliesFd = 3, kMemoryFd = 4, kEventFd = 5, kTablesFd = 6, kSocketFd = 7;

[[noreturn]] inline void die(const char* doing) {
  perror(doing);
  _exit(1);
}

inline u8* map(u64 bytes, int flags, int fd = -1, u64 offset = 0, int access = PROT_READ | PROT_WRITE) {
  void* memory = mmap(nullptr, greater(bytes, 1ull), access, flags, fd, offset);
  if (memory == MAP_FAILED) die("mapping memory for the kernels");
  return (u8*)memory;
}

// allocate returns zeros that take no memory until they are touched.
inline u8* allocate(u64 bytes) { return map(bytes, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE); }

// try_allocate is allocate, but returns null if it is refused.
u8* try_allocate(u64 bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return memory == MAP_FAILED ? nullptr : (u8*)memory;
}

// receive_file returns the next file that the worker has sent, or -1.
inline int receive_file() {
  char byte;
  iovec data{&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))];
  msghdr message = {};
  message.msg_iov = &data, message.msg_iovlen = 1, message.msg_control = control, message.msg_controllen = sizeof control;
  int file = -1;
  if (recvmsg(kSocketFd, &message, 0) == 1 && CMSG_FIRSTHDR(&message)) __builtin_memcpy(&file, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof file);
  return file;
}

inline void advise_huge_pages(u8* memory, u64 bytes, int advice) {
  constexpr u64 kHugePageBytes = 2 << 20;
  if (const u64 skip = -u64(memory) % kHugePageBytes; bytes >= skip + kHugePageBytes) madvise(memory + skip, bytes - skip, advice);
}

// use_huge_pages spares searches of memory that is in use most of their TLB misses. It is only advice, which Linux takes from version 6.1.
void use_huge_pages(u8* memory, u64 bytes) { advise_huge_pages(memory, bytes, 25); }  // MADV_COLLAPSE, which older headers lack

// expect_huge_pages has memory start as huge pages when it is first touched, so that use_huge_pages need not copy it.
void expect_huge_pages(u8* memory, u64 bytes) { advise_huge_pages(memory, bytes, MADV_HUGEPAGE); }

// Launch is the executor's command line.
struct Launch {
  Memory memory;
  u64 scratch_bytes;  // of one team
  u32 threads, blocks;

  explicit Launch(char** args) {
    auto next = [&] { return strtoull(*++args, nullptr, 10); };
    u64 shared = next(), image = next(), heap = next(), tables = next();
    memory = {{map(shared, MAP_SHARED, kMemoryFd), map(image, MAP_SHARED, kMemoryFd, shared), allocate(heap),
               map(tables, MAP_SHARED, kTablesFd, 0, PROT_READ)}};
    close(kTablesFd);  // so that unmapping the tables frees them
    scratch_bytes = next();
    threads = next();
    blocks = next();
    // A signal to the worker's whole group must leave the kernels running, or it could not drain or reload.
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
  }

  // serve tells the worker that the kernels run, and exits when it closes the standard input or dies.
  //
  // Meanwhile it answers requests. [bytes] maps the next file on the socket, and gives its distance from the tables region,
  // or null. [bytes,distance] unmaps.
  [[noreturn]] void serve() const {
    const i64 region = i64(memory.regions[kTables]);
    char line[64];
    for (reply("{}\n"); fgets(line, sizeof line, stdin); reply(line)) {
      u64 bytes = 0;
      if (i64 distance; sscanf(line, "[%llu,%lld", &bytes, &distance) == 2) {
        munmap((void*)(region + distance), bytes);
        snprintf(line, sizeof line, "{}\n");
        continue;
      }
      const int file = receive_file();
      const void* const tables = mmap(nullptr, bytes, PROT_READ, MAP_SHARED | MAP_POPULATE, file, 0);
      close(file);
      add_acq_rel(&memory.control()->command.done, 0);  // only for ThreadSanitizer: see run_command
      if (tables == MAP_FAILED) snprintf(line, sizeof line, "null\n");
      else snprintf(line, sizeof line, "%lld\n", i64(tables) - region);
    }
    _exit(0);
  }

  static void reply(const char* line) {
    if (write(kRepliesFd, line, __builtin_strlen(line)) < 0) die("answering the worker");
  }
};

template <class Body>
void spawn(Body body) {
  pthread_t thread;
  auto run = [](void* copy) -> void* { return (*(Body*)copy)(), nullptr; };
  if ((errno = pthread_create(&thread, nullptr, run, new Body(body))) != 0) die("starting a thread");
  pthread_detach(thread);
}

inline i64 read_clock(clockid_t clock) {
  timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * 1000000000ll + now.tv_nsec;
}

i64 nanoseconds() { return read_clock(CLOCK_MONOTONIC); }

// cpu_nanoseconds is the processor time of this thread.
inline i64 cpu_nanoseconds() { return read_clock(CLOCK_THREAD_CPUTIME_ID); }

// start_coarse_timer makes coarse_time advance. The timer counts processor time, so an idle process is never woken.
inline void start_coarse_timer() {
  struct sigaction action = {};
  action.sa_handler = [](int) { __atomic_fetch_add(&coarse_ticks, 1, __ATOMIC_RELAXED); };
  action.sa_flags = SA_RESTART;
  const itimerval every{{0, 10000}, {0, 10000}};
  if (sigaction(SIGVTALRM, &action, nullptr) != 0 || setitimer(ITIMER_VIRTUAL, &every, nullptr) != 0) die("starting a timer");
}

// sleep_while also ends when nanoseconds reaches the deadline, unless that is zero.
inline void sleep_while(u32* word, u32 value, i64 deadline = 0) {
  const timespec until{deadline / 1000000000, deadline % 1000000000};
  syscall(SYS_futex, word, FUTEX_WAIT_BITSET, value, deadline ? &until : nullptr, nullptr, FUTEX_BITSET_MATCH_ANY);
}
inline void wake(u32* word, u32 sleepers) { syscall(SYS_futex, word, FUTEX_WAKE, sleepers); }

// The shortest real sleep is far longer than is asked for, which suits threads that outnumber the cores.
// Yielding would be worse: on a busy machine it gives away a whole time slice.
void relax(u32) { usleep(20); }

// A block's barrier is followed by one for each of its teams.
struct Barrier {
  pthread_barrier_t posix;
  bool voted = false;
};

void arrive_and_wait(Barrier* barrier) { pthread_barrier_wait(&barrier->posix); }

bool arrive_and_vote(Barrier* barrier, bool vote) {
  if (vote) __atomic_store_n(&barrier->voted, true, __ATOMIC_RELAXED);
  arrive_and_wait(barrier);
  const bool voted = barrier->voted;
  if (pthread_barrier_wait(&barrier->posix) == PTHREAD_BARRIER_SERIAL_THREAD) barrier->voted = false;
  arrive_and_wait(barrier);
  return voted;
}

Barrier* team_barrier(Barrier* block, u32 team) { return block + 1 + team; }

}  // namespace rb
