# Works like an AMQP headers exchange: every binding whose rule matches gets a copy.

receivers:
  - {id: in, transport: stdio}

senders:
  - {id: out, transport: stdio}

bindings:
  - {id: archive, sender_id: out, address: parcels.archive}
  - {id: express, sender_id: out, address: parcels.express}
  - {id: canada, sender_id: out, address: parcels.canada}
  - {id: customs, sender_id: out, address: parcels.customs}
  - {id: by-hand, sender_id: out, address: parcels.by-hand}

routes:
  - id: parcels
    receiver_id: in
    bindings: [archive, express, canada, customs, by-hand]
    dispatch_mode: fan_out
    resolver:
      type: all_matching
      rules:
        # `all` of no headers is true of every message.
        - {binding_id: archive, headers: {x-match: all}}
        - {binding_id: express, headers: {x-match: all, service: express}}
        - {binding_id: canada, headers: {x-match: all, country: ca}}
        # Without `x-match`, every header must match.
        - {binding_id: customs, headers: {country: ca, contents: goods}}
        - {binding_id: by-hand, headers: {x-match: any, fragile: true, size: oversize}}

tests:
  - name: a plain parcel is only archived
    message: {headers: {contents: goods}}
    expect: {deliveries: [archive]}

  - name: an express parcel gets a second copy
    message: {headers: {service: express, country: de}}
    expect: {deliveries: [archive, express]}

  - name: one of two headers does not satisfy `all`
    message: {headers: {country: ca, contents: letters}}
    expect: {deliveries: [archive, canada]}

  - name: both do
    message: {headers: {country: ca, contents: goods}}
    expect: {deliveries: [archive, canada, customs]}

  - name: one header satisfies `any`
    message: {headers: {fragile: true, size: small}}
    expect: {deliveries: [archive, by-hand]}

  - name: types count, so the text "true" is not the boolean
    message: {headers: {fragile: "true"}}
    expect: {deliveries: [archive]}
