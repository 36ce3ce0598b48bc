# Writes sensor readings from MQTT to Kafka, with one key for each device, and alarms to JetStream too.

sessions:
  - id: plant
    transport: mqtt
    session_mode: exclusive
    options:
      session: {broker_url: "${BROKER_URL:-tcp://localhost:1883}", client_id: kafka-bridge}
  - id: kafka
    transport: kafka
    options:
      session: {brokers: ["${KAFKA_BROKERS:-localhost:9092}"]}
  - id: nats
    transport: nats
    options:
      session: {url: "${NATS_URL:-nats://localhost:4222}"}

receivers:
  - {id: sensors, session_id: plant, topics: [{topic: "sensors/+/+"}]}

senders:
  - {id: records, session_id: kafka, options: {sender: {key: "{source[2]}"}}}
  - {id: events, session_id: nats}

bindings:
  # The topics and the stream must exist.
  - {id: readings, sender_id: records, address: "readings.{source[1]}"}
  - {id: alarms, sender_id: events, address: "alarms.{source[1:]}"}

routes:
  - id: uplink
    receiver_id: sensors
    bindings: [readings, alarms]
    dispatch_mode: fan_out
    resolver:
      type: all_matching
      rules:
        - {binding_id: readings}
        - {binding_id: alarms, match: [{field: $.celsius, operator: gt, value: 90}]}

tests:
  - name: levels become dots
    message: {source: sensors/north/kiln-1, payload: {celsius: 95}}
    expect: {deliveries: [{binding: readings, address: readings.north}, {binding: alarms, address: alarms.north.kiln-1}]}
