name: q3
topics:
  persons:  {subject: nexmark.events.person,  key: id,     event_time: {field: dateTime, lateness: 4s}}
  auctions: {subject: nexmark.events.auction, key: seller, event_time: {field: dateTime, lateness: 4s}}
  results:  {subject: nexmark.results.q3, batch: 100}
kernels:
  join:
    use: ./q3.go:LocalItems
    subscribes: {person: persons, auction: auctions}
    publishes: [results]
    params: {category: 10}
