name: demo
topics:
  readings:  {subject: "sensors.{key}"}
  scores:    {}
  alerts:    {subject: "alerts.{key}"}
  summaries: {subject: "summaries.{key}"}
kernels:
  score:
    use: gaussian
    subscribes: [readings]
    publishes: [scores]
    params: {window: 1000, step: 100}
  alarm:
    use: threshold
    subscribes: [scores]
    publishes: [alerts]
    rename: {value: score}
    params: {above: 0.99999, clear: 0.999}
  summarise:
    use: window
    subscribes: [readings]
    publishes: [summaries]
    tick: 100ms
