# These rules are for one deployment. If a Prometheus scrapes several, add `by` and your label to each aggregation.
groups:
  - name: perdure
    rules:
      - alert: PerdureNotScraped
        expr: absent(perdure_database_up)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No process of Perdure answers a scrape, so the other alerts can't fire.

      - alert: PerdureDatabaseDown
        expr: perdure_database_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} can't reach the database."

      - alert: PerdureCommitsLost
        expr: time() - max(perdure_database_last_loss_timestamp_seconds > 0) < 3600
        labels: {severity: critical}
        annotations:
          summary: A failover or a restore may have lost commits. Run `perdure database status`.

      - alert: PerdureNoWorker
        expr: max(perdure_slots) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No worker is alive, so no run, timer or webhook goes on.

      # A deploy makes a brief spike in the queue's age, which `for` outlasts.
      - alert: PerdureTooFewWorkers
        expr: max(perdure_queue_age_seconds) > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Runs have been waiting over 30 s for a free slot.

      # A new worker may take runs over before its first scrape, and `increase` would not see that.
      - alert: PerdureWorkersDying
        expr: >-
          sum(increase(perdure_takeovers_total[15m])) > 0
          or sum(perdure_takeovers_total and time() - process_start_time_seconds < 900) > 0
        labels: {severity: warning}
        annotations:
          summary: Runs were taken over from a worker that stopped responding.

      - alert: PerdureApprovalForgotten
        expr: max(perdure_approvals_age_seconds) > 86400
        labels: {severity: warning}
        annotations:
          summary: A question has been waiting over a day for a person.
