# Turns a bare number on `hall/4/lathe/rpm` into JSON that says where it is from.

receivers: [{id: in, transport: stdio}]
senders: [{id: out, transport: stdio}]
bindings: [{id: out, sender_id: out, address: readings}]
routes: [{id: main, receiver_id: in, processors: [wrap], bindings: [out]}]

processors:
  - id: wrap
    type: transform
    mappings:
      - {target: $, expr: "{'machine': levels[2], string(levels[3]): double(payload)}"}
      - {target: properties.content_type, value: application/json}

tests:
  - name: a padded number is wrapped
    message: {source: hall/4/lathe/rpm, payload_text: "0900.5"}
    expect: {deliveries: [{message: {payload: {machine: lathe, rpm: 900.5}}}]}
