groups:
  - name: batchwire
    rules:
      - alert: BatchwireDataLoss
        expr: increase(batchwire_calls_total{code="DATA_LOSS"}[10m]) > 0
        labels:
          severity: critical
        annotations:
          summary: A session could not be recovered. Restart its job from a checkpoint.
      - alert: BatchwireLimitReached
        expr: increase(batchwire_calls_total{code="RESOURCE_EXHAUSTED"}[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: A call was over a limit. The server's log names the flag.
      - alert: BatchwireMemoryFull
        expr: batchwire_memory_bytes / batchwire_max_memory_bytes > 0.85
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Sessions hold most of --max-memory. Raise it, or add replicas.
      - alert: BatchwireStalled
        expr: >-
          batchwire_sessions{state="live"} > 0
          and ignoring (state) rate(batchwire_sent_samples_total[5m]) == 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: No batch is leaving. `batchwire sessions` says whom each session waits for.
