# Alerts for one cluster. Each agent reports all hosts and pools, so those rules take the best view.
groups:
  - name: shoal
    rules:
      - alert: ShoalAgentDown
        expr: up{job="shoal"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer. Run shoal doctor there."
      - alert: ShoalHostDown
        expr: max by (host) (shoal_host_up) == 0 unless max by (host) (shoal_host_cordoned) == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "No agent sees {{ $labels.host }}."
      - alert: ShoalAgentCutOff
        expr: shoal_sees_half == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} sees fewer than half of the members, so it replaces no VM."
      - alert: ShoalDiskFull
        expr: shoal_disk_writable == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot write its database."
      - alert: ShoalNoPolicy
        expr: shoal_policy_loaded == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has no policy. See shoal policy status."
      - alert: ShoalProviderNotReady
        expr: max by (host, provider) (shoal_provider_ready) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.provider }} on {{ $labels.host }} takes no VMs. See shoal describe host."
      - alert: ShoalQueueStuck
        expr: max(shoal_queue_oldest_seconds) > 900
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "A VM has been pending for 15 minutes. See shoal explain."
      - alert: ShoalPoolShort
        expr: max by (pool) (shoal_pool_ready) < max by (pool) (shoal_pool_replicas) / 2
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Fewer than half of {{ $labels.pool }} are ready. See shoal describe pool."
      - alert: ShoalAccountExpires
        expr: min(shoal_account_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "An account expires within a week, or has. See shoal get accounts."
