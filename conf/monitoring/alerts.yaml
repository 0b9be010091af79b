# Prometheus alert rules for a job named "kvgate". Add this file to `rule_files`.
groups:
  - name: kvgate
    rules:
      - alert: KvgateDown
        expr: up{job="kvgate"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is not answering, or is still recovering"

      - alert: KvgateStoreDown
        expr: kvgate_store_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The store {{ $labels.store }} is out of service; kvgate status says why"

      - alert: KvgateOperationsFailing
        expr: |
          sum by (instance, store) (rate(kvgate_operation_errors_total{class="failure"}[5m]))
            > 0.01 * sum by (instance, store) (rate(kvgate_route_operations_total[5m]))
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Over 1% of the operations on {{ $labels.store }} fail"

      - alert: KvgateDamagedData
        expr: increase(kvgate_operation_errors_total{code="corrupt"}[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: "A read of {{ $labels.store }} found damaged bytes"

      - alert: KvgateSlow
        expr: |
          histogram_quantile(0.99,
            sum by (instance, store, le) (rate(kvgate_operation_duration_seconds_bucket{operation!="scan"}[5m]))) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "1% of the operations on {{ $labels.store }} take over 100 ms"

      - alert: KvgateSlowDisk
        expr: histogram_quantile(0.99, rate(kvgate_disk_wait_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Replies wait over 250 ms for the disk or for replicas"

      - alert: KvgateStoreNearlyFull
        expr: kvgate_store_memory_bytes > 0.9 * kvgate_store_max_memory_bytes
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The store {{ $labels.store }} has used 90% of its memory"

      - alert: KvgateDiskNearlyFull
        # A snapshot is written beside the one that it replaces.
        expr: kvgate_disk_free_bytes < kvgate_recovery_bytes + 256 * 1024 * 1024
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The data folder's disk has {{ $value | humanize1024 }}B free"

      - alert: KvgateUpkeepFailing
        expr: kvgate_upkeep_failing == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Snapshots or compaction fail; the log says why"

      - alert: KvgateReloadRefused
        expr: kvgate_last_reload_successful == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The configuration file is not the one that is running"

      - alert: KvgateCertificateExpiring
        expr: (kvgate_certificate_expiry_timestamp_seconds > 0) - time() < 14 * 86400
        labels: { severity: warning }
        annotations:
          summary: "The certificate of {{ $labels.listener }} has under 14 days left"

      - alert: KvgateTurningClientsAway
        expr: increase(kvgate_connections_turned_away_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.listener }} is at limits.connections"

      - alert: KvgateFailedLogins
        expr: rate(kvgate_failed_logins_total[5m]) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Logins keep failing; the log has their addresses"

      - alert: KvgateUnsupportedRequests
        expr: increase(kvgate_unsupported_requests_total[1h]) > 0
        labels: { severity: info }
        annotations:
          summary: "A {{ $labels.protocol }} client uses a feature that kvgate lacks; see the dashboard"

      - alert: KvgateMigrationWaiting
        expr: kvgate_migration_waiting == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "An error holds up the migration of {{ $labels.match }}"

      - alert: KvgateMigrationMismatches
        expr: delta(kvgate_migration_mismatches[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Records of {{ $labels.match }} differed between its stores"

      - alert: KvgateNoPrimary
        # With several clusters, put a label that tells them apart beside `job`.
        expr: sum by (job) (kvgate_replication_primary) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No node takes writes; see kvgate promote"

      - alert: KvgateReplicaBehind
        expr: kvgate_replica_lag_seconds > 30 and on (instance) kvgate_replication_primary == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The replica {{ $labels.node }} is {{ $value | humanizeDuration }} behind"

      - alert: KvgateArchiveBehind
        expr: kvgate_archive_lag_seconds > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Writes have waited {{ $value | humanizeDuration }} to be archived"
