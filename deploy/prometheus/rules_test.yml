# promtool test rules rules_test.yml
# A check that lists no alerts requires that none fire.
rule_files: [rules.yml]

tests:
  - name: a leak names its rate and region, and then its library
    interval: 1m
    input_series:
      - series: 'memwatchdog_leaking{instance="edge",target="app",pid="7",signal="memory"}'
        values: 0 1 1 0
      - series: 'memwatchdog_growth_bytes_per_second{instance="edge",target="app",pid="7"}'
        values: 11942.1156x3
      - series: 'memwatchdog_region_growth_bytes_per_second{instance="edge",target="app",pid="7",region="heap"}'
        values: 11000x3
      - series: 'memwatchdog_region_growth_bytes_per_second{instance="edge",target="app",pid="7",region="stack"}'
        values: 900x3
      - series: 'memwatchdog_blamed_bytes_per_second{instance="edge",target="app",pid="7",library="libvendor.so"}'
        values: _ _ 11000
    alert_rule_test:
      - eval_time: 0m
        alertname: MemwatchdogLeaking
      - eval_time: 1m
        alertname: MemwatchdogLeaking
        exp_alerts:
          - exp_labels: {instance: edge, target: app, pid: "7", signal: memory, severity: warning}
            exp_annotations:
              summary: app (pid 7) on edge is leaking 41MiB/h, in the heap region
              runbook: docs/alerts.md#memwatchdogleaking
      - eval_time: 2m
        alertname: MemwatchdogLeaking
        exp_alerts:
          - exp_labels: {instance: edge, target: app, pid: "7", signal: memory, severity: warning}
            exp_annotations:
              summary: app (pid 7) on edge is leaking 41MiB/h, in the heap region, kept by libvendor.so
              runbook: docs/alerts.md#memwatchdogleaking
      - eval_time: 3m
        alertname: MemwatchdogLeaking

  - name: other signals have their own units
    interval: 1m
    input_series:
      - series: 'memwatchdog_leaking{instance="edge",target="app",pid="7",signal="threads"}'
        values: 1
      - series: 'memwatchdog_signal_growth_per_second{instance="edge",target="app",pid="7",signal="threads"}'
        values: 0.25
      - series: 'memwatchdog_leaking{instance="edge",target="app",pid="7",signal="gpu"}'
        values: 1
      - series: 'memwatchdog_signal_growth_per_second{instance="edge",target="app",pid="7",signal="gpu"}'
        values: 1024
    alert_rule_test:
      - eval_time: 0m
        alertname: MemwatchdogLeaking
        exp_alerts:
          - exp_labels: {instance: edge, target: app, pid: "7", signal: threads, severity: warning}
            exp_annotations:
              summary: app (pid 7) on edge is leaking 900 threads/h
              runbook: docs/alerts.md#memwatchdogleaking
          - exp_labels: {instance: edge, target: app, pid: "7", signal: gpu, severity: warning}
            exp_annotations:
              summary: app (pid 7) on edge is leaking 3.516MiB/h of gpu memory
              runbook: docs/alerts.md#memwatchdogleaking

  - name: a limit is near for a leak or a fast climb, but not for a warm-up
    interval: 1m
    input_series:
      - series: 'memwatchdog_time_to_limit_seconds{instance="edge",target="app",pid="7",signal="memory"}'
        values: 600 600 600 7200
      - series: 'memwatchdog_leaking{instance="edge",target="app",pid="7",signal="memory"}'
        values: 0 0 1 1
      - series: 'memwatchdog_near_limit{instance="edge",target="app",pid="7"}'
        values: 0 1 0 0
    alert_rule_test:
      - eval_time: 0m
        alertname: MemwatchdogLimitNear
      - eval_time: 1m
        alertname: MemwatchdogLimitNear
        exp_alerts:
          - exp_labels: {instance: edge, target: app, pid: "7", signal: memory, severity: critical}
            exp_annotations:
              summary: app (pid 7) on edge reaches its memory limit in 10m 0s
              runbook: docs/alerts.md#memwatchdoglimitnear
      - eval_time: 2m
        alertname: MemwatchdogLimitNear
        exp_alerts:
          - exp_labels: {instance: edge, target: app, pid: "7", signal: memory, severity: critical}
            exp_annotations:
              summary: app (pid 7) on edge reaches its memory limit in 10m 0s
              runbook: docs/alerts.md#memwatchdoglimitnear
      - eval_time: 3m
        alertname: MemwatchdogLimitNear

  - name: an OOM kill
    interval: 1m
    input_series:
      - series: 'memwatchdog_oom_kills_total{instance="edge",target="app"}'
        values: 0 0 1x60
    alert_rule_test:
      - eval_time: 1m
        alertname: MemwatchdogOomKill
      - eval_time: 2m
        alertname: MemwatchdogOomKill
        exp_alerts:
          - exp_labels: {instance: edge, target: app, severity: warning}
            exp_annotations:
              summary: The OOM killer took a process of app on edge
              runbook: docs/alerts.md#memwatchdogoomkill
      - eval_time: 40m
        alertname: MemwatchdogOomKill

  - name: a target that restarts is not missing
    interval: 1m
    input_series:
      - series: 'memwatchdog_target_processes{instance="edge",target="app"}'
        values: 1 0 0 1 0x20
    alert_rule_test:
      - eval_time: 12m
        alertname: MemwatchdogTargetMissing
      - eval_time: 15m
        alertname: MemwatchdogTargetMissing
        exp_alerts:
          - exp_labels: {instance: edge, target: app, severity: warning}
            exp_annotations:
              summary: No process matches app on edge
              runbook: docs/alerts.md#memwatchdogtargetmissing

  - name: a capture fails; one refused in its cooldown is no news
    interval: 1m
    input_series:
      - series: 'memwatchdog_captures_total{instance="edge",target="app",method="core",result="refused"}'
        values: 0 1 1
      - series: 'memwatchdog_captures_total{instance="edge",target="app",method="core",result="failed"}'
        values: 0 0 1
    alert_rule_test:
      - eval_time: 1m
        alertname: MemwatchdogCaptureFailed
      - eval_time: 2m
        alertname: MemwatchdogCaptureFailed
        exp_alerts:
          - exp_labels: {instance: edge, target: app, method: core, result: failed, severity: warning}
            exp_annotations:
              summary: The core capture of app on edge failed
              runbook: docs/alerts.md#memwatchdogcapturefailed

  - name: the disk stays full
    interval: 1m
    input_series:
      - series: 'memwatchdog_storage_up{instance="edge",job="m"}'
        values: 1 0x20
    alert_rule_test:
      - eval_time: 5m
        alertname: MemwatchdogStorageDown
      - eval_time: 12m
        alertname: MemwatchdogStorageDown
        exp_alerts:
          - exp_labels: {instance: edge, job: m, severity: warning}
            exp_annotations:
              summary: memwatchdog on edge cannot write its history
              runbook: docs/alerts.md#memwatchdogstoragedown

  - name: sampling stalls
    interval: 1m
    input_series:
      - series: 'memwatchdog_stalled{instance="edge",job="m"}'
        values: 0 1x5
    alert_rule_test:
      - eval_time: 2m
        alertname: MemwatchdogStalled
      - eval_time: 4m
        alertname: MemwatchdogStalled
        exp_alerts:
          - exp_labels: {instance: edge, job: m, severity: critical}
            exp_annotations:
              summary: memwatchdog on edge has stopped sampling
              runbook: docs/alerts.md#memwatchdogstalled

  - name: a daemon stops answering; another job's outage is not ours
    interval: 1m
    input_series:
      - series: 'memwatchdog_build_info{instance="edge",job="m"}'
        values: 1 1 stale
      - series: 'up{instance="edge",job="m"}'
        values: 1 1 0x20
      - series: 'up{instance="db",job="other"}'
        values: 0x20
    alert_rule_test:
      - eval_time: 5m
        alertname: MemwatchdogAbsent
      - eval_time: 10m
        alertname: MemwatchdogAbsent
        exp_alerts:
          - exp_labels: {instance: edge, job: m, severity: critical}
            exp_annotations:
              summary: memwatchdog on edge does not answer
              runbook: docs/alerts.md#memwatchdogabsent

  - name: none is scraped at all
    interval: 1m
    input_series:
      - series: 'up{instance="db",job="other"}'
        values: 1x10
    alert_rule_test:
      - eval_time: 6m
        alertname: MemwatchdogAbsent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No memwatchdog is being scraped
              runbook: docs/alerts.md#memwatchdogabsent
