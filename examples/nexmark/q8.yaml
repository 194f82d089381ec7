name: q8
topics:
  persons:  {subject: nexmark.events.person,  key: id,     event_time: {field: dateTime, lateness: 4s, idle: 1m}}
  auctions: {subject: nexmark.events.auction, key: seller, event_time: {field: dateTime, lateness: 4s, idle: 1m}}
  results:  {subject: nexmark.results.q8, batch: 100}
kernels:
  join: {use: ./q8.go:NewSellers, subscribes: {person: persons, auction: auctions}, publishes: [results], tick: 10s}
