# promtool test rules alerts.test.yaml. A value is a minute, and each check lists all the alerts that fire.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a healthy sidecar raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="shop",instance="a"}', values: 1x90}
      - {series: 'nearcache_connections{job="shop",instance="a"}', values: 5x90}
      - {series: 'nearcache_upstream_up{job="shop",instance="a",node="redis:6379"}', values: 1x90}
      - &caching {series: 'nearcache_caching_enabled{job="shop",instance="a"}', values: 1x120}
      - &no-coalescing {series: 'nearcache_coalesced_total{job="shop",instance="a"}', values: 0x120}
      - &no-shadow {series: 'nearcache_shadow_hits_total{job="shop",instance="a"}', values: 0x120}
      - &hits {series: 'nearcache_hits_total{job="shop",instance="a"}', values: 0+9900x120}
      - &misses {series: 'nearcache_misses_total{job="shop",instance="a"}', values: 0+100x120}
      - {series: 'nearcache_backfills_total{job="shop",instance="a",tier="local"}', values: 0+900x90}
      - {series: 'nearcache_proof_waits_total{job="shop",instance="a"}', values: 0+2000x90}
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 90m}

  - name: a hit ratio that stays under 90%
    interval: 1m
    input_series:
      - *caching
      - {series: 'nearcache_hits_total{job="shop",instance="a"}', values: 0+7000x30}
      - {series: 'nearcache_shadow_hits_total{job="shop",instance="a"}', values: 0+1000x30}
      - {series: 'nearcache_coalesced_total{job="shop",instance="a"}', values: 0+800x30}
      - {series: 'nearcache_misses_total{job="shop",instance="a"}', values: 0+1200x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m}
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="NearcacheHitRatioLow"}', value: 1}]}
    alert_rule_test:
      - alertname: NearcacheHitRatioLow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: shop, severity: warning}
            exp_annotations:
              summary: The hit ratio of shop is 88%.
              runbook_url: docs/runbook.md#nearcachehitratiolow

  - name: a low hit ratio is no news with few reads, or with the cache off
    interval: 1m
    input_series:
      - *caching
      - *no-coalescing
      - *no-shadow
      - *misses
      - {series: 'nearcache_hits_total{job="shop",instance="a"}', values: 0x30}
      - {series: 'nearcache_caching_enabled{job="off",instance="b"}', values: 0x30}
      - {series: 'nearcache_coalesced_total{job="off",instance="b"}', values: 0x30}
      - {series: 'nearcache_shadow_hits_total{job="off",instance="b"}', values: 0x30}
      - {series: 'nearcache_hits_total{job="off",instance="b"}', values: 0x30}
      - {series: 'nearcache_misses_total{job="off",instance="b"}', values: 0+9000x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m}

  - name: a hit ratio that falls from 99% to 92%
    interval: 1m
    input_series:
      - *caching
      - *no-coalescing
      - *no-shadow
      - *hits
      - {series: 'nearcache_misses_total{job="shop",instance="a"}', values: 0+100x79 8000+860x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 85m}
      - {expr: *firing, eval_time: 97m, exp_samples: [{labels: '{alertname="NearcacheHitRatioFalling"}', value: 1}]}

  - name: backfills that triple, but not those that grow by half, are few, or come with a restart
    interval: 1m
    input_series:
      - {series: 'nearcache_backfills_total{job="shop",instance="a",tier="local"}', values: 0+600x79 48000+1800x30}
      - {series: 'nearcache_backfills_total{job="grows",instance="b",tier="local"}', values: 0+600x79 48000+900x30}
      - {series: 'nearcache_backfills_total{job="few",instance="c",tier="local"}', values: 0+6x79 480+60x30}
      - {series: 'nearcache_backfills_total{job="new",instance="d",tier="local"}', values: 0+600x79 0 50000+600x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 85m}
      - {expr: *firing, eval_time: 96m, exp_samples: [{labels: '{alertname="NearcacheBackfillsHigh"}', value: 1}]}

  - name: an outage raises one alert for all sidecars, and ends with it
    interval: 1m
    input_series:
      - {series: 'nearcache_upstream_up{job="shop",instance="a",node="redis:6379"}', values: 1 0 1 1 0x10 1}
      - {series: 'nearcache_upstream_up{job="shop",instance="b",node="redis:6379"}', values: 1 1 1 1 0x10 1}
      - {series: 'nearcache_caching_off{job="shop",instance="a",reason="not_connected"}', values: _x4 1x10 stale}
      - &commands {series: 'nearcache_commands_total{job="shop",instance="a"}', values: 0+600x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m}
      - {expr: *firing, eval_time: 13m, exp_samples: [{labels: '{alertname="NearcacheUpstreamDown"}', value: 1}]}
      - {expr: *firing, eval_time: 15m}

  - name: caching that is off, unless by choice or for want of a client
    interval: 1m
    input_series:
      - *commands
      - {series: 'nearcache_caching_off{job="shop",instance="a",reason="no_permission"}', values: 1x10}
      - {series: 'nearcache_commands_total{job="off",instance="b"}', values: 0+600x10}
      - {series: 'nearcache_caching_off{job="off",instance="b",reason="disabled"}', values: 1x10}
      - {series: 'nearcache_commands_total{job="idle",instance="c"}', values: 0x10}
      - {series: 'nearcache_caching_off{job="idle",instance="c",reason="not_connected"}', values: 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 3m}
      - {expr: *firing, eval_time: 8m, exp_samples: [{labels: '{alertname="NearcacheCachingOff"}', value: 1}]}

  - name: three reads in ten wait for proof
    interval: 1m
    input_series:
      - *no-coalescing
      - *no-shadow
      - *hits
      - *misses
      - {series: 'nearcache_proof_waits_total{job="shop",instance="a"}', values: 0+3000x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m}
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="NearcacheProofWaitsHigh"}', value: 1}]}

  - name: a client closed at a limit, but not one that sent nonsense
    interval: 1m
    input_series:
      - {series: 'nearcache_connections_dropped_total{job="shop",instance="a",reason="output_limit"}', values: 0x5 1x20}
      - {series: 'nearcache_connections_dropped_total{job="shop",instance="a",reason="bad_request"}', values: 0+1x25}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - {expr: *firing, eval_time: 7m, exp_samples: [{labels: '{alertname="NearcacheClientsDropped"}', value: 1}]}
      - {expr: *firing, eval_time: 20m}

  - name: refused settings, until they are mended
    interval: 1m
    input_series:
      - {series: 'nearcache_config_valid{job="shop",instance="a"}', values: 1 0x5 1}
    promql_expr_test:
      - {expr: *firing, eval_time: 2m}
      - {expr: *firing, eval_time: 5m, exp_samples: [{labels: '{alertname="NearcacheConfigInvalid"}', value: 1}]}
      - {expr: *firing, eval_time: 7m}

  - name: a sidecar that stops answering, but no other kind of target
    interval: 1m
    input_series:
      - {series: 'up{job="shop",instance="a"}', values: 1x4 0x20}
      - {series: 'nearcache_connections{job="shop",instance="a"}', values: 5x4 stale}
      - {series: 'up{job="other",instance="b"}', values: 0x25}
    promql_expr_test:
      - {expr: *firing, eval_time: 6m}
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="NearcacheSidecarDown"}', value: 1}]}

  - name: a database that begins to shed queries, after values that it merely rejected
    interval: 1m
    input_series:
      - {series: 'nearcache_database_queries_total{job="shop",instance="a",outcome="ok"}', values: 0+900x40}
      - {series: 'nearcache_database_queries_total{job="shop",instance="a",outcome="rejected"}', values: 0+200x40}
      - {series: 'nearcache_database_queries_total{job="shop",instance="a",outcome="shed"}', values: 0x20 200+200x19}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m}
      - {expr: *firing, eval_time: 35m, exp_samples: [{labels: '{alertname="NearcacheDatabaseFailing"}', value: 1}]}

  - name: a takeover, and then workers that have gone
    interval: 1m
    input_series:
      - {series: 'nearcache_sync_leader{job="shop",instance="s"}', values: 0x30}
      - {series: 'nearcache_sync_leader{job="sync",instance="a"}', values: 1x5 stale}
      - {series: 'nearcache_sync_leader{job="sync",instance="b"}', values: 0x5 1x10 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m}
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="NearcacheSyncLeaderMissing"}', value: 1}]}

  - name: a moment of binlog lag, and then a silent database
    interval: 1m
    input_series:
      - {series: 'nearcache_binlog_lag_seconds{job="sync",instance="a"}', values: 0 0 20 0 0 0 60+60x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m}
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="NearcacheBinlogLagHigh"}', value: 1}]}

  - name: one cascade, and then one a minute
    interval: 1m
    input_series:
      - {series: 'nearcache_rule_invalidations_total{job="sync",instance="a",cause="cascade"}', values: 0x5 1x10 2+1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m}
      - {expr: *firing, eval_time: 35m, exp_samples: [{labels: '{alertname="NearcacheRulesInvalidatedOften"}', value: 1}]}

  - name: a journal that stops draining
    interval: 1m
    input_series:
      - {series: 'nearcache_journal_lag_seconds{job="sync",instance="a"}', values: 1x5 61+60x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m}
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="NearcacheJournalLagHigh"}', value: 1}]}

  - name: a dead letter
    interval: 1m
    input_series:
      - {series: 'nearcache_journal_dead_letters{job="sync",instance="a"}', values: 0x5 1x5}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m}
      - {expr: *firing, eval_time: 7m, exp_samples: [{labels: '{alertname="NearcacheDeadLetters"}', value: 1}]}
