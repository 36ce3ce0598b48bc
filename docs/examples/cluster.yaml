# One config for several replicas. Orders have one consumer at a time, and keep their order;
# readings are spread over all replicas. With etcd and a broker on localhost:
#
#   REPLICA=a shardbridge run -c docs/examples/cluster.yaml --data-dir /tmp/a
#   REPLICA=b shardbridge run -c docs/examples/cluster.yaml --data-dir /tmp/b
#   shardbridge status --data-dir /tmp/a

bridge:
  # Replicas find each other by this id.
  id: plant-uplink
  instance_id: ${REPLICA:-a}

stores:
  lease:
    type: etcd
    options:
      # For three members, give their URLs with commas between them.
      endpoints: ${ETCD_ENDPOINTS:-http://localhost:2379}
      lease_ttl: 5s

sessions:
  # A route joins these two, so they move together. Their client ids are the same on every
  # replica: the next owner resumes the broker's session, with all that is unacknowledged.
  - id: orders-in
    transport: mqtt
    session_mode: exclusive
    options:
      session: {broker_url: "${PLANT_URL:-tcp://localhost:1883}", client_id: orders-in}
  - id: orders-out
    transport: mqtt
    session_mode: exclusive
    options:
      session: {broker_url: "${CENTRAL_URL:-tcp://localhost:1883}", client_id: orders-out}

  # Every replica opens these two, so their client ids must differ between replicas.
  - id: readings-in
    transport: mqtt
    options:
      session: {broker_url: "${PLANT_URL:-tcp://localhost:1883}", client_id: "readings-in-${REPLICA:-a}"}
  - id: readings-out
    transport: mqtt
    options:
      session: {broker_url: "${CENTRAL_URL:-tcp://localhost:1883}", client_id: "readings-out-${REPLICA:-a}"}

receivers:
  - {id: orders, session_id: orders-in, topics: [{topic: "orders/#"}]}
  - {id: readings, session_id: readings-in, topics: [{topic: "$share/uplink/sensors/#"}]}

senders:
  - {id: orders-uplink, session_id: orders-out}
  - {id: readings-uplink, session_id: readings-out}

bindings:
  - {id: central-orders, sender_id: orders-uplink, address: "central/{source}"}
  - {id: central-readings, sender_id: readings-uplink, address: "central/{source}"}

routes:
  # Messages wait on a replica's disk only while the central broker lags.
  - {id: orders, receiver_id: orders, bindings: [central-orders]}
  - {id: readings, receiver_id: readings, bindings: [central-readings]}

tests:
  - name: an order keeps its topic under central/
    route: orders
    message: {source: orders/lyon}
    expect: {deliveries: [{binding: central-orders, address: central/orders/lyon}]}
