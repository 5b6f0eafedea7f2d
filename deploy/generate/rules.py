"""The alerts. Each has a test in deploy/prometheus/rules_test.yml and an entry in docs/alerts.md.

`summary` is a Go template in which `$value` is the expression's value, and each `details` key is
a variable.
"""

from typing import NamedTuple


class Rule(NamedTuple):
    name: str
    severity: str
    expr: str
    summary: str
    pending: str = "0s"
    details: tuple[tuple[str, str], ...] = ()
    """A label, and a per-process metric whose largest series gives its value.

    They are looked up for the text and kept out of the alert's own labels, or it would fire anew
    when the library becomes known.
    """


PROCESS = "{{ $labels.target }} (pid {{ $labels.pid }}) on {{ $labels.instance }}"
TARGET = "{{ $labels.target }} on {{ $labels.instance }}"

RULES = (
    Rule(
        "MemwatchdogLeaking",
        "warning",
        '3600 * (label_replace(memwatchdog_growth_bytes_per_second, "signal", "memory", "", "")'
        " or memwatchdog_signal_growth_per_second) and memwatchdog_leaking == 1",
        PROCESS + " is leaking "
        '{{ if match "memory|gpu|kernel" $labels.signal }}{{ humanize1024 $value }}B/h'
        '{{ if ne $labels.signal "memory" }} of {{ $labels.signal }} memory{{ end }}'
        '{{ else }}{{ printf "%.0f" $value }} {{ $labels.signal }}/h{{ end }}'
        '{{ if eq $labels.signal "memory" }}{{ with $region }}, in the {{ . }} region{{ end }}'
        "{{ with $library }}, kept by {{ . }}{{ end }}{{ end }}",
        details=(
            ("region", "memwatchdog_region_growth_bytes_per_second"),
            ("library", "memwatchdog_blamed_bytes_per_second"),
        ),
    ),
    Rule(
        "MemwatchdogLimitNear",
        "critical",
        "memwatchdog_time_to_limit_seconds < 3600 and"
        " (memwatchdog_leaking == 1 or memwatchdog_leaking and ignoring(signal)"
        " memwatchdog_near_limit == 1)",
        PROCESS + " reaches its {{ $labels.signal }} limit in {{ humanizeDuration $value }}",
    ),
    Rule(
        "MemwatchdogOomKill",
        "warning",
        "increase(memwatchdog_oom_kills_total[30m]) > 0",
        "The OOM killer took a process of " + TARGET,
    ),
    Rule(
        "MemwatchdogTargetMissing",
        "warning",
        "memwatchdog_target_processes == 0",
        "No process matches " + TARGET,
        pending="10m",
    ),
    Rule(
        "MemwatchdogCaptureFailed",
        "warning",
        'increase(memwatchdog_captures_total{result="failed"}[30m]) > 0',
        "The {{ $labels.method }} capture of " + TARGET + " failed",
    ),
    Rule(
        "MemwatchdogStorageDown",
        "warning",
        "memwatchdog_storage_up == 0",
        "memwatchdog on {{ $labels.instance }} cannot write its history",
        pending="10m",
    ),
    Rule(
        "MemwatchdogStalled",
        "critical",
        "memwatchdog_stalled == 1",
        "memwatchdog on {{ $labels.instance }} has stopped sampling",
        pending="2m",
    ),
    Rule(
        "MemwatchdogAbsent",
        "critical",
        "up == 0 and on(job, instance) last_over_time(memwatchdog_build_info[7d])"
        " or absent(memwatchdog_build_info) unless on()"
        " (up == 0 and on(job, instance) last_over_time(memwatchdog_build_info[7d]))",
        "{{ with $labels.instance }}memwatchdog on {{ . }} does not answer"
        "{{ else }}No memwatchdog is being scraped{{ end }}",
        pending="5m",
    ),
)
