name: fraud
durable: true
topics:
  payments:
    subject: "payments.{key}"  # the key is the card
    event_time: {field: at, lateness: 0s, late: handle, idle: never}
  merchants: {subject: "$KV.merchants.{key}", stream: KV_merchants}
  rows:      {}                # no subject: stays on the device
  scores:    {}
  decisions: {subject: "decisions.{key}", reply: true, keep: [id]}
kernels:
  features:
    use: ./features.go:Features
    subscribes: [payments]
    publishes: [rows]
    tables: {merchants: {topic: merchants}}
    ttl: 1d
  score:  {use: ./fraud.json, subscribes: [rows], publishes: [scores]}
  decide: {use: ./decide.go:Decide, subscribes: [scores], publishes: [decisions], params: {max_loss: 20}}
