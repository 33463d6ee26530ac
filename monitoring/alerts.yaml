# Prometheus alert rules. The thresholds are starting points: set the latency to your own budget.
groups:
  - name: mirach
    rules:
      - alert: MirachShardDown
        expr: |
          max by (job, route, shard) (mirach_router_replicas) == 0
          unless on (job) min by (job, route) (max by (job, route, shard) (mirach_router_replicas)) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: Shard {{ $labels.shard }} has no ready replica on route {{ $labels.route }}, and no route is whole, so searches fail or lack ads.

      - alert: MirachSearchesFailing
        expr: |
          sum by (job) (rate(rpc_server_call_duration_seconds_count{rpc_method=~"mirach.*/Search.*", error_type!=""}[5m]))
          / sum by (job) (rate(rpc_server_call_duration_seconds_count{rpc_method=~"mirach.*/Search.*"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of searches on {{ $labels.job }} fail or miss their deadline."

      - alert: MirachSheddingLoad
        expr: |
          sum by (job) (rate(rpc_server_call_duration_seconds_count{rpc_method=~"mirach.*/Search.*", rpc_response_status_code="RESOURCE_EXHAUSTED"}[5m]))
          / sum by (job) (rate(rpc_server_call_duration_seconds_count{rpc_method=~"mirach.*/Search.*"}[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} refuses {{ $value | humanizePercentage }} of searches as overload. Add replicas."

      - alert: MirachSlow
        expr: |
          histogram_quantile(0.99, sum by (job, le) (
            rate(rpc_server_call_duration_seconds_bucket{rpc_method=~"mirach.*/Search.*", rpc_response_status_code="OK"}[5m])
          )) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The p99 of searches on {{ $labels.job }} is {{ $value | humanizeDuration }}.

      - alert: MirachStale
        expr: mirach_staleness_seconds > 20 and mirach_ready == 1
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.instance }} may be serving ads that were paused {{ $value | humanizeDuration }} ago.
            Check Kafka and the indexer.

      - alert: MirachNotReady
        expr: mirach_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready. Its log and its Stats call say why."

      - alert: MirachDown
        expr: up == 0 and on (job, instance) last_over_time(mirach_ready[1h]) >= 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      - alert: MirachRecordsRejected
        expr: sum by (job) (rate(mirach_indexer_records_total{outcome="rejected"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The indexer keeps rejecting records, so their ads serve as they last were. Read the rejected topic.
