name: q4
topics:
  auctions: {subject: nexmark.events.auction, key: id,      event_time: {field: dateTime, lateness: 4s, idle: 1m}}
  bids:     {subject: nexmark.events.bid,     key: auction, event_time: {field: dateTime, lateness: 4s, idle: 1m}}
  sales:    {}
  results:  {subject: nexmark.results.q4, batch: 100}
kernels:
  close:   {use: ./q4.go:ClosingPrice, subscribes: {auction: auctions, bid: bids}, publishes: [sales], tick: 1s}
  average: {use: ./q4.go:CategoryAverage, subscribes: [sales], publishes: [results], tick: 1s}
