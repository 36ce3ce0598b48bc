# Prometheus alerting rules for a scrape job named `shardbridge`.
# docs/guide/operations.md says what to do about each.

groups:
  - name: shardbridge
    rules:
      - alert: ShardbridgeDown
        expr: up{job="shardbridge"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: ShardbridgeRestarting
        expr: resets(shardbridge_uptime_seconds[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has restarted {{ $value }} times in 30 minutes"

      - alert: ShardbridgeLinkDown
        expr: max without (shard, state) (shardbridge_link_state{state=~"down|broken"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.link }} is not connected"

      - alert: ShardbridgeRouteStalled
        expr: shardbridge_route_stalled == 1 unless shardbridge_route_paused == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Route {{ $labels.route }} holds messages and makes no progress"

      - alert: ShardbridgeRoutePaused
        expr: shardbridge_route_paused == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Route {{ $labels.route }} has been paused for an hour"

      - alert: ShardbridgeOutboxOld
        expr: shardbridge_outbox_oldest_age_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A message for {{ $labels.binding }} has waited {{ $value | humanizeDuration }}"

      # 80% of the default `max_outbox_bytes`. Change it with the quota.
      - alert: ShardbridgeOutboxNearlyFull
        expr: shardbridge_outbox_bytes > 8 * 2 ^ 30
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The outbox of {{ $labels.binding }} holds {{ $value | humanize1024 }}B"

      - alert: ShardbridgeOutboxOrphaned
        expr: shardbridge_outbox_orphaned == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "No route can deliver the backlog of {{ $labels.binding }}"

      - alert: ShardbridgeDeadLetters
        expr: increase(shardbridge_messages_dead_lettered_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Route {{ $labels.route }} has new dead letters: {{ $labels.reason }}"

      - alert: ShardbridgeDlqNearlyFull
        expr: shardbridge_dlq_bytes / shardbridge_dlq_quota_bytes > 0.8
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The dead-letter queue is {{ $value | humanizePercentage }} full"

      - alert: ShardbridgeLeaseStoreDown
        expr: shardbridge_lease_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its lease store"

      - alert: ShardbridgeSessionUnowned
        expr: max without (instance) (shardbridge_session_has_owner) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No replica runs session {{ $labels.session }}"

      - alert: ShardbridgeBrokerDrops
        expr: increase(shardbridge_broker_dropped_messages_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The broker of {{ $labels.link }} has dropped messages"

      - alert: ShardbridgeBacklogStranded
        expr: max without (instance) (shardbridge_stranded_messages) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Messages are stranded on replica {{ $labels.replica }}"

      - alert: ShardbridgeShardSaturated
        expr: rate(shardbridge_shard_cpu_seconds_total[5m]) > 0.85
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} uses {{ $value | humanizePercentage }} of a core"

      - alert: ShardbridgeSlowCommits
        expr: |
          histogram_quantile(0.99,
            sum without (route, shard) (rate(shardbridge_latency_seconds_bucket{stage="commit"}[5m]))) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One outbox commit in 100 takes over {{ $value | humanizeDuration }}"
