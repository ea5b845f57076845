# Prometheus rules. Every replica reports every object, hence the max.
groups:
  - name: drover
    rules:
      - alert: DroverMigrationFailed
        # Only for an hour, since a failed run is kept as a record.
        expr: |
          max by (namespace, name) (stork_migration_status == 3 or stork_migration_status == 4)
          unless max by (namespace, name) (stork_migration_stage offset 1h == 5)
        labels: {severity: warning}
        annotations:
          summary: A migration failed, wholly or in part.
          description: Run `drover describe {{ $labels.name }} -n {{ $labels.namespace }}`.
      - alert: DroverMigrationWaiting
        expr: max by (namespace, name) (stork_migration_status) <= 1
        for: 2h
        labels: {severity: info}
        annotations:
          summary: A migration has been waiting for two hours.
          description: Run `drover describe {{ $labels.name }} -n {{ $labels.namespace }}` to see for what.
      - alert: DroverPlanPaused
        expr: max by (namespace, name) (drover_plan_groups{count="failed"}) > 0
        labels: {severity: critical}
        annotations:
          summary: A group has failed, and its plan moves nothing further.
          description: Run `drover describe plan {{ $labels.name }} -n {{ $labels.namespace }}`.
      - alert: DroverApplicationDown
        expr: max by (namespace, name) (drover_cutover_downtime_seconds and drover_cutover_source_down) > 300
        labels: {severity: critical}
        annotations:
          summary: A cutover has had its application down for five minutes.
          description: Run `drover describe {{ $labels.name }} -n {{ $labels.namespace }}`.
      - alert: DroverStandbyBehind
        expr: max by (namespace, name) (drover_standby_lag_seconds) > 3600
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A standby is far behind its source, or has no whole copy.
          description: Run `drover describe schedule {{ $labels.name }} -n {{ $labels.namespace }}`.
      - alert: DroverStandbyUnrehearsed
        expr: time() - max by (namespace, name) (drover_standby_last_good_rehearsal_timestamp_seconds) > 8 * 86400
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: A standby has passed no rehearsal for over a week.
          description: Run `drover describe schedule {{ $labels.name }} -n {{ $labels.namespace }}`.
      - alert: DroverPairBroken
        expr: max by (namespace, name) (stork_clusterpair_storage_status) == 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A destination cannot be used.
          description: Run `drover describe pair {{ $labels.name }} -n {{ $labels.namespace }}`.
      - alert: DroverNoLeader
        expr: max by (lease) (drover_leader) == 0 or absent(drover_tasks)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No daemon is at work.
          description: Check the daemon's pods, and their logs.
      - alert: DroverConfigRefused
        expr: max(drover_config_refused) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The config file is not valid. The old settings hold, but a restarted daemon would not start.
          description: The daemon's log names the key and the line.
      - alert: DroverActorPanicked
        # The second half is for a series that begins at 1.
        expr: |
          increase(drover_actor_restarts_total{cause="panic"}[1h]) > 0
          or (drover_actor_restarts_total{cause="panic"} unless drover_actor_restarts_total{cause="panic"} offset 1h)
        labels: {severity: warning}
        annotations:
          summary: An actor panicked and was restarted, which is a bug in Drover.
          description: Please report it, with the daemon's log.
      - alert: DroverApiFailing
        expr: sum by (cluster, cause) (rate(drover_api_failures_total[10m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Requests to the {{ $labels.cluster }} keep failing: {{ $labels.cause }}."
          description: Check that cluster. If it throttles, lower limits.applies or set limits.requests_per_second.
