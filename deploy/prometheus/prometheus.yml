global:
  scrape_interval: 15s
  evaluation_interval: 30s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: ebbtide
    static_configs:
      - targets:
          - api:8420
          - ingest:8421
          - sealer:8423
          - replicator:8424
          - archiver:8425
          - pruner:8426
          - projector:8427
          - expirer:8428
