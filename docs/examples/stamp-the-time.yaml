# Notes when each message arrived, and rewrites a device's Unix time as RFC 3339.

receivers: [{id: in, transport: stdio}]
senders: [{id: out, transport: stdio}]
bindings: [{id: out, sender_id: out, address: readings}]
routes: [{id: main, receiver_id: in, processors: [stamp], bindings: [out]}]

processors:
  - id: stamp
    type: transform
    mappings:
      - {target: header.received-at, expr: now}
      - {target: $.at, expr: "timestamp(payload.at)"}
      - {target: $.late, expr: "now - timestamp(payload.at) > duration('10m')"}

tests:
  - name: an old reading is marked as late
    message: {payload: {at: 1700000000}}
    expect: {deliveries: [{message: {payload: {at: "2023-11-14T22:13:20Z", late: true}}}]}
