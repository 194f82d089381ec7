name: plant
durable: false                 # true: JetStream, exactly once
topics:
  readings: {subject: "sensors.{key}.reading"}   # no kernel publishes it: an input
  scores:   {}                                   # no subject: stays on the device
  alerts:   {subject: "alerts.{key}"}            # a kernel publishes it: an output
kernels:
  score:
    use: gaussian              # a stock kernel
    subscribes: [readings]
    publishes: [scores]
    params:
      window: 6400
      warmup: 30               # a sensor's first readings score 0
      clip: 3                  # a spike counts as three deviations, so it hides no later one
  rising:
    use: ./rising.go:Rising    # the user's own, relative to this file
    subscribes: [scores]
    publishes: [alerts]
    params: {above: 0.999999999}   # six deviations
