# Acknowledges each request at its reply address, under the request's id.

receivers: [{id: in, transport: stdio}]
senders: [{id: out, transport: stdio}]
bindings: [{id: out, sender_id: out, address: "{+header.return-to}"}]
routes: [{id: main, receiver_id: in, processors: [requests-only, answer], bindings: [out]}]

processors:
  - {id: requests-only, type: filter, action: pass, when: "properties.reply_to.startsWith('replies/')"}
  - id: answer
    type: transform
    mappings:
      - {target: header.return-to, source: properties.reply_to}
      - {target: properties.reply_to, remove: true}
      - {target: properties.correlation_id, expr: "properties.?correlation_id.orValue(properties.id)"}
      - {target: $, value: {status: queued}}

tests:
  - name: a request is answered
    message: {id: r-1, properties: {reply_to: replies/c-7}}
    expect:
      deliveries: [{address: replies/c-7, message: {properties: {correlation_id: r-1}, payload: {status: queued}}}]
  - name: an event is not
    message: {payload: {}}
    expect: {outcome: filtered}
