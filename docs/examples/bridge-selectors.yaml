# Bridges one topic to a queue for each application, as an EMS server would. JMS selectors on the
# correlation id decide which queues get a copy. On MQTT 5 that id is the Correlation Data.

sessions:
  - id: broker
    transport: mqtt
    options:
      session: {broker_url: "${BROKER_URL:-tcp://localhost:1883}", client_id: selector-bridge}

receivers:
  - {id: in, session_id: broker, topics: [{topic: "requests"}]}

senders:
  - {id: out, session_id: broker}

bindings:
  - {id: billing, sender_id: out, address: queues/billing}
  - {id: shipping, sender_id: out, address: queues/shipping}
  - {id: reports, sender_id: out, address: queues/reports}

routes:
  - id: requests
    receiver_id: in
    bindings: [billing, shipping, reports]
    dispatch_mode: fan_out
    resolver:
      type: all_matching
      rules:
        - {binding_id: billing, selector: "JMSCorrelationID = 'BILL'"}
        - {binding_id: shipping, selector: "JMSCorrelationID in ('SHIP')"}
        - {binding_id: reports, selector: "JMSCorrelationID in ('BILL', 'TAX', 'STOCK')"}
    # A bridge ignores what none of its selectors takes.
    policy: {on_unmatched: drop, allow_unfenced: true}

tests:
  - name: a message for one application
    message: {properties: {correlation_id: SHIP}}
    expect: {deliveries: [shipping]}

  - name: any id of a list selects
    message: {properties: {correlation_id: STOCK}}
    expect: {deliveries: [reports]}

  - name: two selectors that match give two copies
    message: {properties: {correlation_id: BILL}}
    expect: {deliveries: [billing, reports]}

  - name: a message without the id is not bridged
    message: {}
    expect: {outcome: filtered, reason: unmatched}
