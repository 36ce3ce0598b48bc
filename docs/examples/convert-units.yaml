# Adds degrees Fahrenheit, and turns millivolts into volts.

receivers: [{id: in, transport: stdio}]
senders: [{id: out, transport: stdio}]
bindings: [{id: out, sender_id: out, address: readings}]
routes: [{id: main, receiver_id: in, processors: [convert], bindings: [out]}]

processors:
  - id: convert
    type: transform
    mappings:
      - {target: $.fahrenheit, expr: "math.round(payload.celsius * 1.8 + 32, 1)", required: true}
      - {target: $.volts, expr: "payload.millivolts / 1000"}

tests:
  - name: both are converted
    message: {payload: {celsius: 21, millivolts: 3300}}
    expect: {deliveries: [{message: {payload: {celsius: 21, millivolts: 3300, fahrenheit: 69.8, volts: 3.3}}}]}
  - name: a reading without a temperature is a dead letter
    message: {payload: {millivolts: 3300}}
    expect: {outcome: dead_letter, reason: processor_error}
