# Replaces a batch by its count, mean and peak.

receivers: [{id: in, transport: stdio}]
senders: [{id: out, transport: stdio}]
bindings: [{id: out, sender_id: out, address: summaries}]
routes: [{id: main, receiver_id: in, processors: [summarise], bindings: [out]}]

processors:
  - id: summarise
    type: transform
    mappings:
      - target: $
        expr: >
          {'count': size(payload.readings),
           'mean': payload.readings.map(r, r.v).sum() / size(payload.readings),
           'peak': math.greatest(payload.readings.map(r, r.v))}

tests:
  - name: the mean keeps its fraction
    message: {payload: {readings: [{v: 1}, {v: 2}]}}
    expect: {deliveries: [{message: {payload: {count: 2, mean: 1.5, peak: 2}}}]}
