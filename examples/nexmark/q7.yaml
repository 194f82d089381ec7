name: q7
topics:
  bids:    {subject: nexmark.events.bid, event_time: {field: dateTime, lateness: 4s, idle: 1m}} # the subject is the one key
  results: {subject: nexmark.results.q7, batch: 100}
kernels:
  highest: {use: ./q7.go:HighestBid, subscribes: [bids], publishes: [results], tick: 10s}
