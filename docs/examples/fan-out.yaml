# Every message goes to both bindings, each with an address of its own.

sessions:
  - id: broker
    transport: mqtt
    options:
      session: {broker_url: "${BROKER_URL:-tcp://localhost:1883}", client_id: order-copier}

receivers:
  - {id: in, session_id: broker, topics: [{topic: "orders"}]}

senders:
  - {id: out, session_id: broker}

bindings:
  - {id: work, sender_id: out, address: "plants/{plant_id}/orders"}
  - {id: audit, sender_id: out, address: "audit/{plant_id}"}

routes:
  - id: copy
    receiver_id: in
    bindings: [work, audit]
    # If one target fails, its copies wait in the outbox and the other's go on.
    dispatch_mode: fan_out
    policy: {allow_unfenced: true}

tests:
  - name: both bindings get a copy
    message: {headers: {plant_id: oslo}}
    expect:
      deliveries:
        - {binding: work, address: plants/oslo/orders}
        - {binding: audit, address: audit/oslo}

  - name: if an address fails, neither does
    message: {}
    expect: {outcome: dead_letter, reason: template_error}
