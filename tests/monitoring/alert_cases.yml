# Cases for `promtool test rules`. Each lists every alert that fires, so it also shows that the others stay quiet.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a healthy deployment, with a spike in the queue's age during a deploy
    interval: 1m
    input_series:
      - {series: 'perdure_database_up{instance="a"}', values: 1x30}
      - {series: 'perdure_slots{instance="a"}', values: 10x30}
      - {series: 'perdure_approvals_age_seconds{instance="a"}', values: 3600+60x30}
      - {series: 'perdure_queue_age_seconds{instance="a"}', values: 0x19 500 0x9}
      - {series: 'perdure_queue_age_seconds{instance="new"}', values: _x20 500 0x9}
      - {series: 'perdure_takeovers_total{instance="a"}', values: 3x30}
      - {series: 'process_start_time_seconds{instance="a"}', values: 0x30}
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 20m, exp_samples: []}
      - {expr: *firing, eval_time: 30m, exp_samples: []}

  - name: nothing is scraped
    interval: 1m
    promql_expr_test:
      - {expr: *firing, eval_time: 3m, exp_samples: [{labels: '{alertname="PerdureNotScraped"}', value: 1}]}

  - name: the database is down, and its gauges are left out
    interval: 1m
    input_series:
      - {series: 'perdure_database_up{instance="a"}', values: 1 1 0x5}
      - {series: 'perdure_slots{instance="a"}', values: 10 10 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 2m, exp_samples: []}
      - {expr: *firing, eval_time: 5m, exp_samples: [{labels: '{alertname="PerdureDatabaseDown"}', value: 1}]}

  - name: the last worker is gone, and the queue grows old
    interval: 1m
    input_series:
      - {series: 'perdure_database_up{instance="a"}', values: 1x10}
      - {series: 'perdure_slots{instance="a"}', values: 0x10}
      - {series: 'perdure_queue_age_seconds{instance="a"}', values: 0+60x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 2m, exp_samples: [{labels: '{alertname="PerdureNoWorker"}', value: 1}]}
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="PerdureNoWorker"}', value: 1}
          - {labels: '{alertname="PerdureTooFewWorkers"}', value: 1}

  - name: an old worker takes runs over, and later a new one does before its first scrape
    interval: 1m
    input_series:
      - {series: 'perdure_database_up{instance="a"}', values: 1x70}
      - {series: 'perdure_takeovers_total{instance="a"}', values: 0x19 2x50}
      - {series: 'process_start_time_seconds{instance="a"}', values: 0x70}
      - {series: 'perdure_takeovers_total{instance="new"}', values: _x45 4x25}
      - {series: 'process_start_time_seconds{instance="new"}', values: _x45 2690x25}
    promql_expr_test:
      - {expr: *firing, eval_time: 21m, exp_samples: [{labels: '{alertname="PerdureWorkersDying"}', value: 1}]}
      - {expr: *firing, eval_time: 40m, exp_samples: []}
      - {expr: *firing, eval_time: 46m, exp_samples: [{labels: '{alertname="PerdureWorkersDying"}', value: 1}]}
      - {expr: *firing, eval_time: 65m, exp_samples: []}

  - name: a question waits for more than a day
    interval: 1m
    input_series:
      - {series: 'perdure_database_up{instance="a"}', values: 1x5}
      - {series: 'perdure_approvals_age_seconds{instance="a"}', values: 86300+60x5}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: []}
      - {expr: *firing, eval_time: 2m, exp_samples: [{labels: '{alertname="PerdureApprovalForgotten"}', value: 1}]}

  - name: the database goes back in time
    interval: 1m
    input_series:
      - {series: 'perdure_database_up{instance="a"}', values: 1x80}
      - {series: 'perdure_database_last_loss_timestamp_seconds{instance="a"}', values: 0x9 590x70}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="PerdureCommitsLost"}', value: 1}]}
      - {expr: *firing, eval_time: 75m, exp_samples: []}
