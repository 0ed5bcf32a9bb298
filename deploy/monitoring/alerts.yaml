# Prometheus rules for nearcache. Each alert covers all sidecars of one application: one `job` in one `namespace`.
groups:
  - name: nearcache
    rules:
      # Reads that Redis did not have to answer, or in shadow mode would not have had to.
      - record: nearcache:saved_reads:rate5m
        expr: |
          sum by (namespace, job) (
            rate(nearcache_hits_total[5m]) + rate(nearcache_coalesced_total[5m]) + rate(nearcache_shadow_hits_total[5m])
          )

      - record: nearcache:reads:rate5m
        expr: nearcache:saved_reads:rate5m + sum by (namespace, job) (rate(nearcache_misses_total[5m]))

      # Absent below 10 reads a second, where a ratio says little.
      - record: nearcache:hit_ratio:rate5m
        expr: nearcache:saved_reads:rate5m / (nearcache:reads:rate5m >= 10)

      - record: nearcache:backfills:rate5m
        expr: sum by (namespace, job, tier) (rate(nearcache_backfills_total[5m]))

      - alert: NearcacheHitRatioLow
        expr: |
          nearcache:hit_ratio:rate5m < 0.9
          and on (namespace, job) nearcache_caching_enabled == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The hit ratio of {{ $labels.job }} is {{ $value | humanizePercentage }}."
          runbook_url: docs/runbook.md#nearcachehitratiolow

      - alert: NearcacheHitRatioFalling
        expr: |
          avg_over_time(nearcache:hit_ratio:rate5m[1h] offset 15m) - nearcache:hit_ratio:rate5m > 0.05
          and on (namespace, job) nearcache_caching_enabled == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The hit ratio of {{ $labels.job }} is {{ $value | humanizePercentage }} below that of the hour before."
          runbook_url: docs/runbook.md#nearcachehitratiofalling

      - alert: NearcacheBackfillsHigh
        expr: (nearcache:backfills:rate5m >= 10) > 2 * avg_over_time(nearcache:backfills:rate5m[1h] offset 15m)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} fills the {{ $labels.tier }} tier {{ $value | humanize }} times a second, over twice its baseline."
          runbook_url: docs/runbook.md#nearcachebackfillshigh

      - alert: NearcacheUpstreamDown
        expr: count by (namespace, job, node) (nearcache_upstream_up == 0)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} is out of reach for {{ $value }} of the sidecars of {{ $labels.job }}."
          runbook_url: docs/runbook.md#nearcacheupstreamdown

      # A sidecar whose clients hold the passwords has no link until one of them sends a command.
      - alert: NearcacheCachingOff
        expr: |
          count by (namespace, job, reason) (
            nearcache_caching_off{reason!="disabled"} == 1
            and on (job, instance) rate(nearcache_commands_total[5m]) > 0
            unless on (job, instance) nearcache_upstream_up == 0
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Caching is off in {{ $value }} of the sidecars of {{ $labels.job }}: {{ $labels.reason }}."
          runbook_url: docs/runbook.md#nearcachecachingoff

      - alert: NearcacheProofWaitsHigh
        expr: sum by (namespace, job) (rate(nearcache_proof_waits_total[5m])) / (nearcache:reads:rate5m >= 10) > 0.25
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the reads of {{ $labels.job }} wait a round trip for proof."
          runbook_url: docs/runbook.md#nearcacheproofwaitshigh

      - alert: NearcacheClientsDropped
        expr: sum by (namespace, job, reason) (increase(nearcache_connections_dropped_total{reason=~".*_limit"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Sidecars of {{ $labels.job }} close clients at a limit: {{ $labels.reason }}."
          runbook_url: docs/runbook.md#nearcacheclientsdropped

      - alert: NearcacheConfigInvalid
        expr: count by (namespace, job) (nearcache_config_valid == 0)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of the sidecars of {{ $labels.job }} refused new settings, and would not start with them."
          runbook_url: docs/runbook.md#nearcacheconfiginvalid

      # Whatever the job is called, a target that had our metrics in the last day is a sidecar.
      - alert: NearcacheSidecarDown
        expr: count by (namespace, job) (up == 0 and last_over_time(nearcache_connections[1d]))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus cannot scrape {{ $value }} of the sidecars of {{ $labels.job }}."
          runbook_url: docs/runbook.md#nearcachesidecardown

      - alert: NearcacheDatabaseFailing
        expr: |
          sum by (namespace, job) (rate(nearcache_database_queries_total{outcome=~"error|shed"}[5m]))
          / sum by (namespace, job) (rate(nearcache_database_queries_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the database queries of {{ $labels.job }} fail or are shed."
          runbook_url: docs/runbook.md#nearcachedatabasefailing

      # Whatever the job is called, one that had a leader in the last day should have one now.
      - alert: NearcacheSyncLeaderMissing
        expr: |
          max by (namespace, job) (max_over_time(nearcache_sync_leader[1d])) == 1
          unless on (namespace, job) nearcache_sync_leader == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No worker of {{ $labels.job }} leads."
          runbook_url: docs/runbook.md#nearcachesyncleadermissing

      - alert: NearcacheBinlogLagHigh
        expr: max by (namespace, job) (nearcache_binlog_lag_seconds) > 10
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} is {{ $value | humanizeDuration }} behind the binlog."
          runbook_url: docs/runbook.md#nearcachebinloglaghigh

      - alert: NearcacheRulesInvalidatedOften
        expr: sum by (namespace, job, cause) (increase(nearcache_rule_invalidations_total[30m])) > 10
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} keeps invalidating whole rules: {{ $labels.cause }}."
          runbook_url: docs/runbook.md#nearcacherulesinvalidatedoften

      - alert: NearcacheJournalLagHigh
        expr: max by (namespace, job) (nearcache_journal_lag_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A write has waited {{ $value | humanizeDuration }} in the journal of {{ $labels.job }}."
          runbook_url: docs/runbook.md#nearcachejournallaghigh

      - alert: NearcacheDeadLetters
        expr: max by (namespace, job) (nearcache_journal_dead_letters) > 0
        labels: {severity: warning}
        annotations:
          summary: "The database refused {{ $value }} acknowledged writes in the journal of {{ $labels.job }}."
          runbook_url: docs/runbook.md#nearcachedeadletters
