# The config of `shardbridge demo`. Its transport, `demo`, exists only there.
bridge:
  id: demo
  log_level: warn

receivers:
  - {id: factory-floor, transport: demo}

senders:
  - {id: on-call, transport: demo}
  - {id: workshop, transport: demo}
  - {id: historian, transport: demo}

bindings:
  - {id: alerts, sender_id: on-call, address: "alerts/{factory_id}/{source[2]}"}
  - {id: repairs, sender_id: workshop, address: "repairs/{$.fault.part}"}
  - {id: telemetry, sender_id: historian, address: "factory/{factory_id}/{$.kind}"}

routes:
  - id: factory-events
    receiver_id: factory-floor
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
