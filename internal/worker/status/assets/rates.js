// Turns two snapshots into what happened between them. What cannot be known is NaN.

// quantile interpolates within the bucket that holds a share of the counts.
function quantile(bounds, counts, share) {
  let rank = share * counts.reduce((sum, n) => sum + n, 0);
  for (const [i, n] of counts.entries()) {
    if (n > 0 && rank <= n) {
      const low = bounds[i - 1] ?? 0;
      return low + ((bounds[i] ?? low) - low) * (rank / n);
    }
    rank -= n;
  }
  return NaN;
}

export function between(before, now) {
  const seconds = now.uptime - before?.uptime;
  // A total falls when a partition leaves, or its executor is replaced.
  const speed = (then, total) => (total >= then ? (total - then) / seconds : NaN);
  const each = (kind, measure) => {
    const earlier = new Map((before?.[kind] ?? []).map((item) => [item.name, item]));
    return new Map((now[kind] ?? []).map((item) => [item.name, measure(earlier.get(item.name) ?? {}, item)]));
  };
  return {
    time: now.uptime,
    topics: each("topics", (then, topic) => ({ rate: speed(then.records, topic.records) })),
    kernels: each("kernels", (then, kernel) => ({
      rate: speed(then.handled, kernel.handled),
      busy: Math.min(speed(then.busy, kernel.busy) / kernel.copies, 1),
    })),
    stages: each("stages", (then, stage) => {
      const counts = (stage.latency ?? []).map((n, i) => speed(then.latency?.[i], n));
      return {
        in: speed(then.in, stage.in),
        out: speed(then.out, stage.out),
        dead: speed(then.dead, stage.dead),
        dropped: speed(then.dropped, stage.dropped),
        waiting: stage.waiting,
        p50: quantile(stage.bounds, counts, 0.5),
        p99: quantile(stage.bounds, counts, 0.99),
      };
    }),
  };
}
