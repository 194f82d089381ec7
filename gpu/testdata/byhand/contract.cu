static __device__ int& visits(tally& s) { return s.new_.gr__e[1][2]; }

__device__ void OnVisit(ring::Context& c, const Census& k, tally& s, const Visit& in) {
  if (c.rank() == 0 && (visits(s)++, s.first == 0)) s.first = c.now();
  if (in.Name == c.key()) return c.fail("it \"visits\" itself");
  if (in.Row == 3) c.fail("it");
  Guest guest;
  if (!c.get(k.Guests, in.Name, guest)) guest.Seat--;
  for (int i = 0; i < in.Row; i++) c.emit_key(k.Entries, in.Name, {c.stamp(), c.row(k.Weights, in.Row)[1] + Weight(c.norm(k.Weights, 0)), guest.Seat, 1});
  if (in.Veto && c.rank() == c.size() / 2) c.fail("vetoed");
  if (in.Veto && c.rank() >= c.size() / 2) c.fail("it");
}

__device__ void Tick(ring::Context& c, const Census& k, tally& s) {
  c.emit(k.Entries, {(unsigned long long)visits(s), 0, c.now() - s.first + c.period(), 1});
  c.sync();
  if (visits(s) > 4) c.forget();
}
