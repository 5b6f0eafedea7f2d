# Written by `python -m deploy.generate` from deploy/generate/rules.py.
apiVersion: 1
groups:
- orgId: 1
  name: memwatchdog
  folder: memwatchdog
  interval: 30s
  rules:
  - uid: MemwatchdogLeaking
    title: MemwatchdogLeaking
    condition: firing
    data:
    - refId: value
      datasourceUid: memwatchdog-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: value
        expr: 3600 * (label_replace(memwatchdog_growth_bytes_per_second, "signal", "memory", "", "")
          or memwatchdog_signal_growth_per_second) and memwatchdog_leaking == 1
        instant: true
    - refId: region
      datasourceUid: memwatchdog-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: region
        expr: (3600 * (label_replace(memwatchdog_growth_bytes_per_second, "signal", "memory", "",
          "") or memwatchdog_signal_growth_per_second) and memwatchdog_leaking == 1) * on(instance,
          target, pid) group_left(region) topk by(instance, target, pid) (1, memwatchdog_region_growth_bytes_per_second
          > 0) or ignoring(region) (3600 * (label_replace(memwatchdog_growth_bytes_per_second, "signal",
          "memory", "", "") or memwatchdog_signal_growth_per_second) and memwatchdog_leaking == 1)
        instant: true
    - refId: library
      datasourceUid: memwatchdog-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: library
        expr: (3600 * (label_replace(memwatchdog_growth_bytes_per_second, "signal", "memory", "",
          "") or memwatchdog_signal_growth_per_second) and memwatchdog_leaking == 1) * on(instance,
          target, pid) group_left(library) topk by(instance, target, pid) (1, memwatchdog_blamed_bytes_per_second
          > 0) or ignoring(library) (3600 * (label_replace(memwatchdog_growth_bytes_per_second, "signal",
          "memory", "", "") or memwatchdog_signal_growth_per_second) and memwatchdog_leaking == 1)
        instant: true
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: firing
        type: math
        expression: is_number($value)
    for: 0s
    noDataState: OK
    execErrState: Error
    labels:
      severity: warning
    annotations:
      summary: '{{ $region := $values.region.Labels.region }}{{ $library := $values.library.Labels.library
        }}{{ $labels.target }} (pid {{ $labels.pid }}) on {{ $labels.instance }} is leaking {{ if
        match "memory|gpu|kernel" $labels.signal }}{{ humanize1024 $values.value.Value }}B/h{{ if
        ne $labels.signal "memory" }} of {{ $labels.signal }} memory{{ end }}{{ else }}{{ printf "%.0f"
        $values.value.Value }} {{ $labels.signal }}/h{{ end }}{{ if eq $labels.signal "memory" }}{{
        with $region }}, in the {{ . }} region{{ end }}{{ with $library }}, kept by {{ . }}{{ end
        }}{{ end }}'
      runbook: docs/alerts.md#memwatchdogleaking
  - uid: MemwatchdogLimitNear
    title: MemwatchdogLimitNear
    condition: firing
    data:
    - refId: value
      datasourceUid: memwatchdog-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: value
        expr: memwatchdog_time_to_limit_seconds < 3600 and (memwatchdog_leaking == 1 or memwatchdog_leaking
          and ignoring(signal) memwatchdog_near_limit == 1)
        instant: true
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: firing
        type: math
        expression: is_number($value)
    for: 0s
    noDataState: OK
    execErrState: Error
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.target }} (pid {{ $labels.pid }}) on {{ $labels.instance }} reaches its
        {{ $labels.signal }} limit in {{ humanizeDuration $values.value.Value }}'
      runbook: docs/alerts.md#memwatchdoglimitnear
  - uid: MemwatchdogOomKill
    title: MemwatchdogOomKill
    condition: firing
    data:
    - refId: value
      datasourceUid: memwatchdog-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: value
        expr: increase(memwatchdog_oom_kills_total[30m]) > 0
        instant: true
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: firing
        type: math
        expression: is_number($value)
    for: 0s
    noDataState: OK
    execErrState: Error
    labels:
      severity: warning
    annotations:
      summary: The OOM killer took a process of {{ $labels.target }} on {{ $labels.instance }}
      runbook: docs/alerts.md#memwatchdogoomkill
  - uid: MemwatchdogTargetMissing
    title: MemwatchdogTargetMissing
    condition: firing
    data:
    - refId: value
      datasourceUid: memwatchdog-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: value
        expr: memwatchdog_target_processes == 0
        instant: true
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: firing
        type: math
        expression: is_number($value)
    for: 10m
    noDataState: OK
    execErrState: Error
    labels:
      severity: warning
    annotations:
      summary: No process matches {{ $labels.target }} on {{ $labels.instance }}
      runbook: docs/alerts.md#memwatchdogtargetmissing
  - uid: MemwatchdogCaptureFailed
    title: MemwatchdogCaptureFailed
    condition: firing
    data:
    - refId: value
      datasourceUid: memwatchdog-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: value
        expr: increase(memwatchdog_captures_total{result="failed"}[30m]) > 0
        instant: true
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: firing
        type: math
        expression: is_number($value)
    for: 0s
    noDataState: OK
    execErrState: Error
    labels:
      severity: warning
    annotations:
      summary: The {{ $labels.method }} capture of {{ $labels.target }} on {{ $labels.instance }}
        failed
      runbook: docs/alerts.md#memwatchdogcapturefailed
  - uid: MemwatchdogStorageDown
    title: MemwatchdogStorageDown
    condition: firing
    data:
    - refId: value
      datasourceUid: memwatchdog-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: value
        expr: memwatchdog_storage_up == 0
        instant: true
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: firing
        type: math
        expression: is_number($value)
    for: 10m
    noDataState: OK
    execErrState: Error
    labels:
      severity: warning
    annotations:
      summary: memwatchdog on {{ $labels.instance }} cannot write its history
      runbook: docs/alerts.md#memwatchdogstoragedown
  - uid: MemwatchdogStalled
    title: MemwatchdogStalled
    condition: firing
    data:
    - refId: value
      datasourceUid: memwatchdog-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: value
        expr: memwatchdog_stalled == 1
        instant: true
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: firing
        type: math
        expression: is_number($value)
    for: 2m
    noDataState: OK
    execErrState: Error
    labels:
      severity: critical
    annotations:
      summary: memwatchdog on {{ $labels.instance }} has stopped sampling
      runbook: docs/alerts.md#memwatchdogstalled
  - uid: MemwatchdogAbsent
    title: MemwatchdogAbsent
    condition: firing
    data:
    - refId: value
      datasourceUid: memwatchdog-prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: value
        expr: up == 0 and on(job, instance) last_over_time(memwatchdog_build_info[7d]) or absent(memwatchdog_build_info)
          unless on() (up == 0 and on(job, instance) last_over_time(memwatchdog_build_info[7d]))
        instant: true
    - refId: firing
      datasourceUid: __expr__
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: firing
        type: math
        expression: is_number($value)
    for: 5m
    noDataState: OK
    execErrState: Error
    labels:
      severity: critical
    annotations:
      summary: '{{ with $labels.instance }}memwatchdog on {{ . }} does not answer{{ else }}No memwatchdog
        is being scraped{{ end }}'
      runbook: docs/alerts.md#memwatchdogabsent
