# Takes gzip that its sender does not declare, and makes a message of each line.

receivers: [{id: in, transport: stdio}]
senders: [{id: out, transport: stdio}]
bindings: [{id: out, sender_id: out, address: logs}]
routes: [{id: main, receiver_id: in, processors: [unzip, each], bindings: [out]}]

processors:
  - {id: unzip, type: decode, format: gzip}
  - {id: each, type: split, lines: true}

tests:
  - name: two lines become two messages
    message: {payload_base64: H4sIAAAAAAACAysuSSwqSU3h5SouyS8oADEAvIUgBRIAAAA=}
    expect: {deliveries: [{message: {payload_text: started}}, {message: {payload_text: stopped}}]}
