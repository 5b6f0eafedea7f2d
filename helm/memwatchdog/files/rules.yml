# Written by `python -m deploy.generate` from deploy/generate/rules.py.
groups:
- name: memwatchdog
  rules:
  - alert: MemwatchdogLeaking
    expr: 3600 * (label_replace(memwatchdog_growth_bytes_per_second, "signal", "memory", "", "") or
      memwatchdog_signal_growth_per_second) and memwatchdog_leaking == 1
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: '{{ $region := "" }}{{ with printf "topk(1, memwatchdog_region_growth_bytes_per_second{instance=%q,target=%q,pid=%q}
        > 0)" $labels.instance $labels.target $labels.pid | query }}{{ $region = first . | label "region"
        }}{{ end }}{{ $library := "" }}{{ with printf "topk(1, memwatchdog_blamed_bytes_per_second{instance=%q,target=%q,pid=%q}
        > 0)" $labels.instance $labels.target $labels.pid | query }}{{ $library = first . | label
        "library" }}{{ end }}{{ $labels.target }} (pid {{ $labels.pid }}) on {{ $labels.instance }}
        is leaking {{ if match "memory|gpu|kernel" $labels.signal }}{{ humanize1024 $value }}B/h{{
        if ne $labels.signal "memory" }} of {{ $labels.signal }} memory{{ end }}{{ else }}{{ printf
        "%.0f" $value }} {{ $labels.signal }}/h{{ end }}{{ if eq $labels.signal "memory" }}{{ with
        $region }}, in the {{ . }} region{{ end }}{{ with $library }}, kept by {{ . }}{{ end }}{{
        end }}'
      runbook: docs/alerts.md#memwatchdogleaking
  - alert: MemwatchdogLimitNear
    expr: memwatchdog_time_to_limit_seconds < 3600 and (memwatchdog_leaking == 1 or memwatchdog_leaking
      and ignoring(signal) memwatchdog_near_limit == 1)
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.target }} (pid {{ $labels.pid }}) on {{ $labels.instance }} reaches its
        {{ $labels.signal }} limit in {{ humanizeDuration $value }}'
      runbook: docs/alerts.md#memwatchdoglimitnear
  - alert: MemwatchdogOomKill
    expr: increase(memwatchdog_oom_kills_total[30m]) > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: The OOM killer took a process of {{ $labels.target }} on {{ $labels.instance }}
      runbook: docs/alerts.md#memwatchdogoomkill
  - alert: MemwatchdogTargetMissing
    expr: memwatchdog_target_processes == 0
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: No process matches {{ $labels.target }} on {{ $labels.instance }}
      runbook: docs/alerts.md#memwatchdogtargetmissing
  - alert: MemwatchdogCaptureFailed
    expr: increase(memwatchdog_captures_total{result="failed"}[30m]) > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: The {{ $labels.method }} capture of {{ $labels.target }} on {{ $labels.instance }}
        failed
      runbook: docs/alerts.md#memwatchdogcapturefailed
  - alert: MemwatchdogStorageDown
    expr: memwatchdog_storage_up == 0
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: memwatchdog on {{ $labels.instance }} cannot write its history
      runbook: docs/alerts.md#memwatchdogstoragedown
  - alert: MemwatchdogStalled
    expr: memwatchdog_stalled == 1
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: memwatchdog on {{ $labels.instance }} has stopped sampling
      runbook: docs/alerts.md#memwatchdogstalled
  - alert: MemwatchdogAbsent
    expr: up == 0 and on(job, instance) last_over_time(memwatchdog_build_info[7d]) or absent(memwatchdog_build_info)
      unless on() (up == 0 and on(job, instance) last_over_time(memwatchdog_build_info[7d]))
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: '{{ with $labels.instance }}memwatchdog on {{ . }} does not answer{{ else }}No memwatchdog
        is being scraped{{ end }}'
      runbook: docs/alerts.md#memwatchdogabsent
