// Uniform loops: a Go for statement around calls of c.For, which all the threads of a team run in step.
//
// Each thread keeps its own copy of the statement's variables, and computes the same values. So a c.For
// inside costs one barrier, where one that the leader posts costs two and a pass through scratch.
// The translator turns the statement into a struct of the variables that it takes from outside:
//
//   struct Uniform {
//     template <class Threads> void run(Threads& c);  // a c.For is c.each(n, body), and may unwind
//   };
#pragma once

#include "team.h"

namespace rb::go {

struct OneThread : Lane {
  template <class Body>
  RB_INLINE void each(i64 n, const Body& body) {
    LoopFault fault = kNoFault;
    run_on_one_thread(body, tables, n, fault);
    if (Body::kFaults) rethrow(*this, fault);
  }
};

struct WholeTeam : Lane {
  Team team;
  Job& job;

  template <class Body>
  RB_INLINE void each(i64 n, const Body& body) {
    LoopFault fault = kNoFault;
    run_own_indexes(team.rank, team.size, body, tables, n, fault);
    if (!Body::kFaults) return team.sync();
    if (fault != kNoFault) report_fault(job, fault);
    // Vote in the barrier, and do not just read job.fault after it: a faster thread may by then have reported a fault of the next c.For.
    if (team.any(fault != kNoFault)) rethrow(*this, job.fault);
  }
};

// run_uniform_job is one thread's part. The leader's copy of the variables becomes the result.
template <class Uniform>
RB_INLINE void run_uniform_job(const Team& team, Job& job, const u8* tables) {
  Uniform& posted = *in_scratch((Uniform*)job.target);
  Uniform own = posted;
  WholeTeam c{{tables}, team, job};
  own.run(c);
  team.sync();
  if (team.rank == 0) posted = own, job.fault = c.unwinding ? pack(0, c) : kNoFault;
}

// uniform_loop is the leader's side, as loop is for one c.For.
template <class TeamJobs, class Uniform>
RB_INLINE void uniform_loop(Context& c, u32 number, Uniform& variables, u8* storage) {
  if (is_team_of_one<TeamJobs>(c)) {
    OneThread lane{{c.tables}};
    variables.run(lane);
    if (lane.unwinding) c.panic(lane.code, lane.line);
    return;
  }
  place<Uniform>(storage) = variables;
  ((Job*)c.scratch)->fault = kNoFault;
  rethrow(c, post_job<TeamJobs>(c, kJobFirstLoop + number, 0, storage).fault);
  variables = place<Uniform>(storage);
}

}  // namespace rb::go
