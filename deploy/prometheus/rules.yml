# Services of one log are matched by the label `namespace`, which a lone deployment need not have.
groups:
  - name: ebbtide
    rules:
      # A part that is mostly still needed is rightly left alone, so there must be something to reclaim.
      - alert: EbbtideNothingReclaimed
        expr: |
          sum by (namespace) (increase(ebbtide_archive_total{outcome="archived"}[3h])) > 0
          and on (namespace) max by (namespace) (ebbtide_prune_enabled) == 1
          and on (namespace) sum by (namespace) (increase(ebbtide_prune_bytes_reclaimed_total[3h])) == 0
          and on (namespace) (
            ebbtide_hot_bytes{reason=~"prunable|pending_deletion|not_durable|unindexed|unreadable|cold_storage"} > 0
            or
            ebbtide_hot_content_bytes{state="archived"}
              > ignoring (state) 0.5 * sum without (state) (ebbtide_hot_content_bytes)
          )
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Pruning is on and archiving succeeds, but no bytes are reclaimed."
          runbook_url: docs/monitoring.md#ebbtidenothingreclaimed

      # A long workflow is healthy while it sends events or is small, however old it is.
      - alert: EbbtideBytesBlocked
        expr: |
          sum by (namespace) (
            max by (namespace, reason) (ebbtide_hot_bytes{reason=~"not_durable|unindexed|unreadable|cold_storage"})
          ) > 2 ^ 30
          or (
            max by (namespace) (ebbtide_hot_content_bytes{state="running"}) > 2 ^ 30
            and on (namespace) ebbtide_retention_blocker_silent_seconds > 24 * 3600
          )
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "Over 1 GiB of the hot volume is blocked by failures or silent executions."
          runbook_url: docs/monitoring.md#ebbtidebytesblocked

      # The count rightly grows until the first window has passed, and while pruning is off.
      - alert: EbbtidePartCountGrowing
        expr: |
          max by (namespace) (delta(ebbtide_manifest_parts[3h])) > 0
          and on (namespace) max by (namespace) (ebbtide_prune_enabled) == 1
          and on (namespace) ebbtide_parts_lingering > 200
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "The part count keeps growing, though pruning is on."
          runbook_url: docs/monitoring.md#ebbtidepartcountgrowing

      - alert: EbbtideNotSealing
        expr: |
          ebbtide_oldest_unsealed_age_seconds > 2 * ebbtide_seal_max_age_seconds + 300
          and increase(ebbtide_age_sealed_total[10m]) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Unsealed events are growing old, and no age seal fires."
          runbook_url: docs/monitoring.md#ebbtidenotsealing

      - alert: EbbtideOneCopyOnly
        expr: |
          max by (namespace) (ebbtide_replica_single_point_of_failure) == 1
          or min by (namespace) (ebbtide_survives_node_loss) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Losing this node would lose sealed events."
          runbook_url: docs/monitoring.md#ebbtideonecopyonly

      - alert: EbbtideVerificationFails
        expr: |
          sum by (namespace) (increase(ebbtide_archive_total{outcome="verify_failed"}[1h])) > 0
          or max by (namespace) (ebbtide_hot_bytes{reason="unreadable"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Stored data does not read back as it was written."
          runbook_url: docs/monitoring.md#ebbtideverificationfails

      - alert: EbbtideArchivingFails
        expr: max by (namespace) (ebbtide_archive_failing_executions) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Executions keep failing to reach the archive."
          runbook_url: docs/monitoring.md#ebbtidearchivingfails

      # At one half the replicator stops waiting for a dead replica, so beyond that something else is wrong.
      - alert: EbbtideTailNearlyFull
        expr: max by (namespace) (ebbtide_tail_fullest_ratio) > 0.75
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The tail nears its limit, at which producers are refused."
          runbook_url: docs/monitoring.md#ebbtidetailnearlyfull

      - alert: EbbtideProjectorLagging
        expr: max by (namespace) (ebbtide_projector_lag_facts) > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The views are over 1,000 facts behind."
          runbook_url: docs/monitoring.md#ebbtideprojectorlagging

      - alert: EbbtideServiceHalted
        expr: ebbtide_halted{reason!="paused"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is halted: {{ $labels.reason }}."
          runbook_url: docs/monitoring.md#ebbtideservicehalted

      - alert: EbbtideServicePaused
        expr: ebbtide_halted{reason="paused"} == 1
        for: 4h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} is still paused."
          runbook_url: docs/monitoring.md#ebbtideservicepaused

      # The other alerts go quiet when the service that they read is gone.
      - alert: EbbtideServiceDown
        # On Kubernetes one job scrapes every annotated pod, and a pod that is gone has no `up` at all.
        expr: >-
          up{job=~".*ebbtide.*"} == 0
          or up{app_kubernetes_io_name="ebbtide"} == 0
          or (
            max by (namespace, app_kubernetes_io_instance, app_kubernetes_io_component)
              (max_over_time(up{app_kubernetes_io_name="ebbtide"}[1d]))
            unless max by (namespace, app_kubernetes_io_instance, app_kubernetes_io_component)
              (up{app_kubernetes_io_name="ebbtide"})
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ or $labels.app_kubernetes_io_component $labels.instance }} can't be scraped."
          runbook_url: docs/monitoring.md#ebbtideservicedown

      - alert: EbbtideErasureOverdue
        expr: max by (namespace) (ebbtide_erasure_oldest_pending_seconds) > 24 * 3600
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "An erasure has been incomplete for over a day."
          runbook_url: docs/monitoring.md#ebbtideerasureoverdue

      - alert: EbbtidePolicyBraked
        expr: max by (namespace) (ebbtide_overdue_executions{reason="unconfirmed"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Nothing expires until an operator confirms an unusually large policy pass."
          runbook_url: docs/monitoring.md#ebbtidepolicybraked

      - alert: EbbtideHotTargetUnmet
        expr: max by (namespace, reason) (ebbtide_hot_target_unmet) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The hot volume can't be kept to its target: {{ $labels.reason }}."
          runbook_url: docs/monitoring.md#ebbtidehottargetunmet

      - alert: EbbtideSourceNearRetention
        expr: >-
          max by (namespace, source) (ebbtide_source_lag_seconds)
          > 0.5 * max by (namespace, source) (ebbtide_source_retention_seconds > 0)
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "The source {{ $labels.source }} is so far behind that its engine may delete runs first."
          runbook_url: docs/monitoring.md#ebbtidesourcenearretention

      - alert: EbbtideSourceFailing
        expr: >-
          max by (namespace, source) (ebbtide_source_failing) == 1
          or max by (namespace, source) (ebbtide_source_clean_up_failing) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The source {{ $labels.source }} can't be collected, or can't be cleaned up."
          runbook_url: docs/monitoring.md#ebbtidesourcefailing

      - alert: EbbtideSourceRefusedEvents
        expr: sum by (namespace, source) (increase(ebbtide_source_refused_events_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Events of the source {{ $labels.source }} could not be stored."
          runbook_url: docs/monitoring.md#ebbtidesourcerefusedevents
