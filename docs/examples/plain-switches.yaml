# Turns a switch's `ON` and `OFF` into what another system wants, by a table.

receivers: [{id: in, transport: stdio}]
senders: [{id: out, transport: stdio}]
bindings: [{id: out, sender_id: out, address: "relays/{source[-1]}"}]
routes: [{id: main, receiver_id: in, processors: [translate], bindings: [out]}]

processors:
  - id: translate
    type: transform
    mappings: [{target: $, expr: "{'ON': 'closed', 'OFF': 'open'}[payload.upperAscii()]"}]

tests:
  - name: the letter case and the line end do not matter
    message: {source: switches/door, payload_text: "on\r\n"}
    expect: {deliveries: [{address: relays/door, message: {payload_text: closed}}]}
  - name: an unknown word is not passed on
    message: {source: switches/door, payload_text: TOGGLE}
    expect: {outcome: dead_letter}
