# Finds damaged bearings by their vibration, and says which part is damaged.
name: bearings
durable: true
storage: {replicas: 3, max_age: 10m, max_bytes: 1GB}   # the bursts take about 400 MB in that time
topics:
  bursts:     {subject: "vibration.{partition}.{key}"}   # clients publish to vibration.KEY
  spectra:    {}
  trends:     {}
  summaries:  {}
  conditions: {subject: "condition.{key}"}
kernels:
  demodulate:                  # how often does something strike?
    use: spectrum
    stage: heavy
    subscribes: [bursts]
    publishes: [spectra]
    params: {envelope: true, min_hz: 50, max_hz: 200}   # below 214 Hz, twice the outer race's rate, which can be the stronger line
  smooth:                      # how sharp have the strikes been lately?
    use: ewma
    stage: trend
    subscribes: [spectra]
    publishes: [trends]
    rename: {value: kurtosis}
    params: {alpha: 0.2}
  summarise:                   # how loud was each second?
    use: window
    stage: summary
    subscribes: [spectra]
    publishes: [summaries]
    rename: {value: rms}
    tick: 1s
  diagnose:
    use: ./diagnose.go:Diagnose
    stage: report
    subscribes: {spectrum: spectra, trend: trends, summary: summaries}
    publishes: [conditions]
    params: {outer_race_hz: 107, inner_race_hz: 162}
stages:
  heavy: {partitions: 4}
  trend: {partitions: 2}
