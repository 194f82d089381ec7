name: q5
topics:
  bids:    {subject: nexmark.events.bid, key: auction, event_time: {field: dateTime, lateness: 4s, idle: 1m}}
  counts:  {}
  results: {subject: nexmark.results.q5, batch: 100}
kernels:
  count:   {use: ./q5.go:CountBids, subscribes: [bids], publishes: [counts], tick: 2s}
  hottest: {use: ./q5.go:HotItems, subscribes: [counts], publishes: [results], tick: 2s}
