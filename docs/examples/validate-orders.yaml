# Dead-letters orders that do not fit a JSON Schema, with the path and the rule that failed.

receivers: [{id: in, transport: stdio}]
senders: [{id: out, transport: stdio}]
bindings: [{id: out, sender_id: out, address: orders}]
routes: [{id: main, receiver_id: in, processors: [order], bindings: [out]}]

processors:
  - id: order
    type: validate
    schema:
      type: object
      required: [id, total]
      properties: {total: {type: number, minimum: 0}}

tests:
  - name: a sound order goes on
    message: {payload: {id: o-1, total: 19}}
    expect: {outcome: deliver}
  - name: a negative total does not
    message: {payload: {id: o-2, total: -19}}
    expect: {outcome: dead_letter, reason: $.total fails the rule /properties/total/minimum}
