# The second part of `shardbridge demo`, which sets the `http` section itself.
bridge: {id: demo, log_level: warn}

receivers:
  - {id: factory-floor, transport: demo}
  - {id: events, transport: http}

senders:
  - {id: on-call, transport: demo}
  - {id: workshop, transport: demo}
  - {id: historian, transport: demo}
  - {id: auditor, transport: demo}
  # Without this, a post would wait until somebody watches.
  - {id: live, transport: http, options: {mode: sse, at_most_once_accept_loss: true}}

bindings:
  - {id: alerts, sender_id: on-call, address: "alerts/{factory_id}/{source[2]}"}
  - {id: repairs, sender_id: workshop, address: "repairs/{$.fault.part}"}
  - {id: telemetry, sender_id: historian, address: "factory/{factory_id}/{$.kind}"}
  - {id: fault-log, sender_id: auditor, address: "faults/{source[1:]}"}
  - {id: live-alerts, sender_id: live, address: alerts}
  - {id: live-telemetry, sender_id: live, address: telemetry}

processors:
  - id: no-idle-machines
    type: filter
    match:
      - {field: $.hertz, operator: lt, value: 50}
    action: drop
  - id: only-faults
    type: filter
    match:
      - {field: $.kind, operator: eq, value: fault}
    action: pass

routes:
  - id: factory-events
    receiver_id: factory-floor
    processors: [no-idle-machines]
    bindings: [alerts, repairs, telemetry]
    resolver:
      type: rules
      rules:
        - binding_id: alerts
          match:
            - {field: $.kind, operator: eq, value: temperature}
            - {field: $.celsius, operator: gt, value: 90}
        - binding_id: repairs
          match:
            - {field: $.fault.part, operator: exists, value: true}
        - binding_id: telemetry
          match:
            - {field: $.kind, operator: in, value: [temperature, vibration]}

  - id: fault-audit
    receiver_id: factory-floor
    processors: [only-faults]
    bindings: [fault-log]
    delivery_mode: shared_outbox

  - id: posted-events
    receiver_id: events
    bindings: [live-alerts, live-telemetry]
    resolver:
      type: rules
      rules:
        - binding_id: live-alerts
          match:
            - {field: $.celsius, operator: gt, value: 90}
      default_binding: live-telemetry
