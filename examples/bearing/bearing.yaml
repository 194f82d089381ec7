name: bearing
topics:
  bursts:
    subject: "vibration.{key}"
  findings:
    subject: "condition.{key}"
    keep: [hours]              # copied from the burst, so a finding says when it was measured
kernels:
  demodulate:
    use: spectrum
    subscribes: [bursts]
    publishes: [findings]
    params: {envelope: true, min_hz: 50, max_hz: 200}   # below 214 Hz, twice the outer race's rate, which can be the stronger line
