# Prometheus alert rules for Sluice, on the metrics of the MySQL server exporter.
# The thresholds are starting points.
groups:
  - name: sluice
    rules:
      - alert: SluiceNotServing
        expr: mysql_global_status_threadpool_serving == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: New connections to {{ $labels.instance }} bypass the pool
          description: Either thread_pool_enabled is OFF, or the error log has a "Sluice:" line that says why.

      # A plugin that is not loaded has no metrics, so the rule above is silent.
      - alert: SluiceGone
        expr: |
          mysql_up == 1
            and last_over_time(mysql_global_status_threadpool_serving[1d])
            unless mysql_global_status_threadpool_serving
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The pool is no longer loaded on {{ $labels.instance }}
          description: It was uninstalled, or did not load at a restart. See the error log.

      - alert: SluiceSlowQueues
        expr: |
          1 - rate(mysql_global_status_threadpool_queue_wait_le_100ms[5m])
            / rate(mysql_global_status_threadpool_requests[5m]) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $value | humanizePercentage }} of requests to {{ $labels.instance }} queue for over 100 ms'
          description: The server has more work than it can do. Look at its CPU use and at long statements.

      # Cheap statements pass dear ones, so the share above stays small while a few wait for seconds.
      - alert: SluiceBacklog
        expr: |
          rate(mysql_global_status_threadpool_queue_wait_us[5m]) / 1e6 > 10
            and mysql_global_status_threadpool_oldest_wait_us > 1e5
            or mysql_global_status_threadpool_oldest_wait_us > 1e7
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Statements pile up in the pool of {{ $labels.instance }}
          description: The table of shapes says which. Make it cheaper, or cap it with thread_pool_statement_limits.

      - alert: SluiceThreadLimit
        expr: increase(mysql_global_status_threadpool_thread_limit_hits[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: Requests to {{ $labels.instance }} waited at thread_pool_max_threads
          description: Look in SHOW PROCESSLIST for what the workers are blocked on, or raise the limit.

      - alert: SluiceMostlyBlocked
        expr: |
          mysql_global_status_threadpool_waiting_threads > 50
            and mysql_global_status_threadpool_waiting_threads
              > mysql_global_status_threadpool_connections / 2
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $value }} connections to {{ $labels.instance }} are blocked, more than half of all'
          description: Look in SHOW PROCESSLIST for a lock holder, a slow disk or a missing semisync replica.
