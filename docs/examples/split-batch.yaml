# Sends each reading of a batch to its own topic. An element is all that its message gets of the
# payload, so what they share is first copied to a header.

receivers: [{id: in, transport: stdio}]
senders: [{id: out, transport: stdio}]
bindings: [{id: out, sender_id: out, address: "{gateway}/{$.sensor}"}]
routes: [{id: main, receiver_id: in, processors: [keep-gateway, each], bindings: [out]}]

processors:
  - {id: keep-gateway, type: transform, mappings: [{source: $.gateway, target: header.gateway}]}
  - {id: each, type: split, path: $.readings}

tests:
  - name: two readings become two messages
    message: {payload: {gateway: g1, readings: [{sensor: a, v: 1}, {sensor: b, v: 2}]}}
    expect:
      deliveries:
        - {address: g1/a, message: {payload: {sensor: a, v: 1}}}
        - {address: g1/b, message: {payload: {sensor: b, v: 2}}}
