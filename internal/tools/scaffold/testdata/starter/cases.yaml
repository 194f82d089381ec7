# Run these with: worker test cases.yaml
pipeline: pipeline.yaml
cases:
  a jump is reported:
    - publish: {sensors.boiler: {celsius: 20}}
    - publish: {sensors.boiler: {celsius: 35}}
    - expect: {alerts.boiler: {celsius: 35, change: 15}}
  a quiet sensor is forgotten:
    - publish: {sensors.boiler: {celsius: 20}}
    - advance: 2h
    - publish: {sensors.boiler: {celsius: 35}}
    - expect: nothing
  a reading needs a temperature:
    - publish: {sensors.boiler: {fahrenheit: 95}}
    - dead: missing_field
