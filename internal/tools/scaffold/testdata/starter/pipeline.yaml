# yaml-language-server: $schema=pipeline.schema.json
name: starter
topics:
  readings: {subject: "sensors.{key}"}   # an input; each sensor is a key with its own state
  alerts:   {subject: "alerts.{key}"}    # an output
kernels:
  jump:
    use: ./jump.go:Jump
    subscribes: [readings]
    publishes: [alerts]
    params: {limit: 10}
    ttl: 1h                              # forget a sensor that has gone quiet
