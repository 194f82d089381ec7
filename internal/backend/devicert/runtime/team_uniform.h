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
    LoopFault fault;
    run_on_one_thread(body, tables, n, fault);
    if (Body::kFaults) rethrow(*this, fault.rank, fault.bounds);
  }
};

struct WholeTeam : Lane {
  Team team;
  Job& job;

  template <class Body>
  RB_INLINE void each(i64 n, const Body& body) {
    LoopFault fault;
    run_own_indexes(team.rank, team.size, body, tables, n, fault);
    if (end_loop<Body>(team, job, fault)) rethrow(*this, job.fault, job.bounds);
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
  if (team.rank != 0) return;
  posted = own;
  if (RB_UNLIKELY(c.unwinding)) job.fault = fault_at(0, c).rank, job.bounds = c.bounds;
}

// uniform_loop is the leader's side, as loop is for one c.For.
template <class TeamJobs, class Uniform>
RB_INLINE void uniform_loop(Context& c, u32 number, Uniform& variables, u8* storage) {
  if (is_team_of_one<TeamJobs>(c)) {
    OneThread lane{{c.tables}};
    variables.run(lane);
    if (lane.unwinding) c.panic(lane.code, lane.line, lane.bounds);
    return;
  }
  place<Uniform>(storage) = variables;
  ((Job*)c.scratch)->fault = kNoFault;
  const Job& job = post_job<TeamJobs>(c, kJobFirstLoop + number, 0, storage);
  rethrow(c, job.fault, job.bounds);
  variables = place<Uniform>(storage);
}

}  // namespace rb::go
