# Removes a password, and keeps only the last four digits of a card.

receivers: [{id: in, transport: stdio}]
senders: [{id: out, transport: stdio}]
bindings: [{id: out, sender_id: out, address: orders}]
routes: [{id: main, receiver_id: in, processors: [mask], bindings: [out]}]

processors:
  - id: mask
    type: transform
    mappings:
      - {target: $.password, remove: true}
      - {target: $.card, expr: "'****' + payload.card.substring(size(payload.card) - 4)"}

tests:
  - name: neither secret leaves
    message: {payload: {user: u-7, password: made-up, card: "4000123456789010"}}
    expect: {deliveries: [{message: {payload: {user: u-7, card: "****9010"}}}]}
  - name: a card that cannot be masked is not sent
    message: {payload: {card: 4000123456789010}}
    expect: {outcome: dead_letter, reason: processor_error}
