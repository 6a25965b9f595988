# Scrapes one API and one worker on this machine. docs/guides/monitoring.md describes the metrics and the alerts.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

# List every process. Each has counters of its own, so don't scrape through a load balancer.
scrape_configs:
  - job_name: perdure-api
    metrics_path: /v1/operator/metrics
    authorization:
      credentials_file: operator.key # holds PERDURE_OPERATOR_KEY
    static_configs:
      - targets: ["127.0.0.1:8000"]

  - job_name: perdure-worker
    static_configs:
      - targets: ["127.0.0.1:8001"]
