# Raises an alert if a reading is over its own limit, or is fatal and not from a test rig.

receivers: [{id: in, transport: stdio}]
senders: [{id: out, transport: stdio}]
bindings:
  - {id: alerts, sender_id: out, address: alerts}
  - {id: readings, sender_id: out, address: readings}

routes:
  - id: main
    receiver_id: in
    bindings: [alerts, readings]
    resolver:
      type: rules
      default_binding: readings
      rules:
        - binding_id: alerts
          when: payload.celsius > payload.limit || (headers.level == 'fatal' && !source.startsWith('rig/'))

tests:
  - name: over its limit
    message: {payload: {celsius: 90.5, limit: 80}}
    expect: {deliveries: [alerts]}
  - name: fatal, though it has no reading
    message: {source: hall/4, headers: {level: fatal}}
    expect: {deliveries: [alerts]}
  - name: fatal on a rig
    message: {source: rig/1, headers: {level: fatal}}
    expect: {deliveries: [readings]}
  - name: a payload that is cut short is not guessed at
    message: {payload_text: '{"celsius": 90.5, "li'}
    expect: {outcome: dead_letter, reason: unreadable}
