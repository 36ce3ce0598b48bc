# Pages once in ten minutes for each machine and fault, and at most five times a second in all.
# A test has one message and no memory, so it shows only the key.

receivers: [{id: in, transport: stdio}]
senders: [{id: out, transport: stdio, rate_limit: 5/s}]
bindings: [{id: out, sender_id: out, address: pager}]
routes: [{id: main, receiver_id: in, processors: [name-fault, once], bindings: [out]}]

processors:
  - id: name-fault
    type: transform
    mappings: [{target: header.fault, expr: "payload.machine + ':' + string(payload.code)"}]
  - {id: once, type: dedupe, key: header.fault, window: 10m}

tests:
  - name: the key has both parts
    message: {payload: {machine: lathe, code: 17}}
    expect: {deliveries: [{message: {headers: {fault: "lathe:17"}}}]}
