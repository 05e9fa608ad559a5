# promtool test rules packaging/alerts.test.yml
# Series have a sample a minute. In each test, only the instance "bad" may fire.
rule_files:
  - alerts.yml

tests:
  - name: not serving
    interval: 1m
    input_series:
      - series: mysql_global_status_threadpool_serving{instance="bad"}
        values: 1 1 0x20
      - series: mysql_global_status_threadpool_serving{instance="off for a moment"}
        values: 1x7 0 0 0 1x10
    alert_rule_test:
      - alertname: SluiceNotServing
        eval_time: 6m
      - alertname: SluiceNotServing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: New connections to bad bypass the pool
              description: Either thread_pool_enabled is OFF, or the error log has a "Sluice:" line that says why.

  - name: gone
    interval: 1m
    input_series:
      - series: mysql_up{instance="bad"}
        values: 1x1500
      - series: mysql_global_status_threadpool_serving{instance="bad"}
        values: 1 1 stale
      - series: mysql_up{instance="loaded"}
        values: 1x20
      - series: mysql_global_status_threadpool_serving{instance="loaded"}
        values: 1x20
      - series: mysql_up{instance="down"}
        values: 1 1 0x20
      - series: mysql_global_status_threadpool_serving{instance="down"}
        values: 1 1 stale
      - series: mysql_up{instance="never had it"}
        values: 1x20
    alert_rule_test:
      - alertname: SluiceGone
        eval_time: 6m
      - alertname: SluiceGone
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: The pool is no longer loaded on bad
              description: It was uninstalled, or did not load at a restart. See the error log.
      - alertname: SluiceGone
        eval_time: 24h10m

  - name: slow queues
    interval: 1m
    input_series:
      - series: mysql_global_status_threadpool_requests{instance="bad"}
        values: 0+1000x20
      - series: mysql_global_status_threadpool_queue_wait_le_100ms{instance="bad"}
        values: 0+900x20
      - series: mysql_global_status_threadpool_requests{instance="busy"}
        values: 0+1000x20
      - series: mysql_global_status_threadpool_queue_wait_le_100ms{instance="busy"}
        values: 0+960x20
      - series: mysql_global_status_threadpool_requests{instance="idle"}
        values: 1000x20
      - series: mysql_global_status_threadpool_queue_wait_le_100ms{instance="idle"}
        values: 500x20
    alert_rule_test:
      - alertname: SluiceSlowQueues
        eval_time: 9m
      - alertname: SluiceSlowQueues
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: 10% of requests to bad queue for over 100 ms
              description: The server has more work than it can do. Look at its CPU use and at long statements.

  - name: thread limit
    interval: 1m
    input_series:
      - series: mysql_global_status_threadpool_thread_limit_hits{instance="bad"}
        values: 0 0 0 1x20
      - series: mysql_global_status_threadpool_thread_limit_hits{instance="long ago"}
        values: 7x20
      - series: mysql_global_status_threadpool_thread_limit_hits{instance="restarted"}
        values: 7 7 7 0x20
    alert_rule_test:
      - alertname: SluiceThreadLimit
        eval_time: 4m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: Requests to bad waited at thread_pool_max_threads
              description: Look in SHOW PROCESSLIST for what the workers are blocked on, or raise the limit.
      - alertname: SluiceThreadLimit
        eval_time: 15m

  - name: mostly blocked
    interval: 1m
    input_series:
      - series: mysql_global_status_threadpool_waiting_threads{instance="bad"}
        values: 300x10
      - series: mysql_global_status_threadpool_connections{instance="bad"}
        values: 400x10
      - series: mysql_global_status_threadpool_waiting_threads{instance="large"}
        values: 300x10
      - series: mysql_global_status_threadpool_connections{instance="large"}
        values: 4000x10
      - series: mysql_global_status_threadpool_waiting_threads{instance="small"}
        values: 3x10
      - series: mysql_global_status_threadpool_connections{instance="small"}
        values: 4x10
    alert_rule_test:
      - alertname: SluiceMostlyBlocked
        eval_time: 4m
      - alertname: SluiceMostlyBlocked
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: 300 connections to bad are blocked, more than half of all
              description: Look in SHOW PROCESSLIST for a lock holder, a slow disk or a missing semisync replica.

  - name: backlog
    interval: 1m
    input_series:
      - series: mysql_global_status_threadpool_queue_wait_us{instance="bad"}
        values: 0+6000000000x20
      - series: mysql_global_status_threadpool_oldest_wait_us{instance="bad"}
        values: 2000000x20
      - series: mysql_global_status_threadpool_queue_wait_us{instance="many short waits"}
        values: 0+6000000000x20
      - series: mysql_global_status_threadpool_oldest_wait_us{instance="many short waits"}
        values: 5000x20
      - series: mysql_global_status_threadpool_oldest_wait_us{instance="one long wait"}
        values: 0x8 20000000 20000000 0x10
    alert_rule_test:
      - alertname: SluiceBacklog
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: Statements pile up in the pool of bad
              description: The table of shapes says which. Make it cheaper, or cap it with thread_pool_statement_limits.
