# Reads sensor readings from a plant's broker and republishes them on a central one: hot readings
# as alerts, and the rest by site and machine. With a broker on localhost:1883 playing both parts:
#
#   shardbridge run -c docs/examples/mqtt-to-mqtt.yaml --data-dir /tmp/plant
#   mosquitto_sub -v -t 'alerts/#' -t 'sites/#'
#   mosquitto_pub -V 5 -q 1 -t sensors/kiln-1 -D publish user-property site lyon -m '{"celsius": 96}'

bridge:
  id: plant-uplink

sessions:
  - id: plant
    transport: mqtt
    # The broker keeps what is not yet acknowledged, and what arrives while the router is down, up
    # to a limit of its own. Mosquitto's `max_queued_messages` is only 1,000 unless raised.
    session_mode: persistent
    options:
      session:
        # ${NAME:-default} reads the environment.
        broker_url: ${PLANT_URL:-tcp://localhost:1883}
        client_id: plant-uplink-in
  - id: central
    transport: mqtt
    options:
      session:
        broker_url: ${CENTRAL_URL:-tcp://localhost:1883}
        client_id: plant-uplink-out

receivers:
  - id: sensors
    session_id: plant
    topics:
      - {topic: "sensors/+", qos: 1}

senders:
  - id: uplink
    session_id: central
    options:
      sender: {qos: 1}

bindings:
  # {site} is an MQTT 5 user property, and {source[1]} the second level of the incoming topic.
  # A message without `site` goes to the dead-letter queue, and those behind it flow on.
  - {id: alerts, sender_id: uplink, address: "alerts/{site}/{source[1]}"}
  - {id: readings, sender_id: uplink, address: "sites/{site}/{source[1]}"}

routes:
  - id: by-temperature
    receiver_id: sensors
    # The plant's broker is acknowledged once the central one has the message, or this host's disk.
    bindings: [alerts, readings]
    resolver:
      type: rules
      rules:
        - binding_id: alerts
          match:
            - {field: $.celsius, operator: gt, value: 90}
      default_binding: readings
    policy:
      # Only one copy of this router consumes the subscription.
      allow_unfenced: true

tests:
  - name: a hot reading is an alert
    message: {source: sensors/kiln-1, headers: {site: lyon}, payload: {celsius: 96}}
    expect: {deliveries: [{binding: alerts, address: alerts/lyon/kiln-1}]}

  - name: 90 degrees is not yet hot
    message: {source: sensors/kiln-1, headers: {site: lyon}, payload: {celsius: 90}}
    expect: {deliveries: [{binding: readings, address: sites/lyon/kiln-1}]}
