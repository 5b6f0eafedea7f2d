"""Writes the rules in the forms that Prometheus and Grafana read."""

from typing import Any

from deploy.generate.rules import CAUSE, CAUSE_LABELS, RULES, Rule

DATASOURCE = "memwatchdog-prometheus"
FOLDER = "Memory leaks"
"""Grafana before 11.3 refuses a dashboard that has the name of its folder."""
RUNBOOK_URL = "http://127.0.0.1:9090/user/alerts.md"
"""Where the Prometheus of deploy/compose.yaml serves docs/alerts.md."""
_SERVICE = "instance, service"


def _annotations(rule: Rule, summary: str, runbook_url: str) -> dict[str, str]:
    entry = f"#{rule.name.lower()}"
    return {
        "summary": summary,
        "runbook": f"docs/alerts.md{entry}",
        "runbook_url": runbook_url + entry,
    }


def prometheus_rules(runbook_url: str) -> dict[str, Any]:
    rules = [_for_prometheus(rule, runbook_url) for rule in RULES]
    return {"groups": [{"name": "memwatchdog", "rules": rules}]}


def _for_prometheus(rule: Rule, runbook_url: str) -> dict[str, Any]:
    lookups = "".join(
        [
            "{{ $rate := 0.0 }}",
            *(f'{{{{ ${label} := "" }}}}' for label in CAUSE_LABELS),
            f'{{{{ with printf "3600 * {CAUSE}{{instance=%q,service=%q}}"',
            " $labels.instance $labels.service | query }}{{ $rate = first . | value }}",
            *(f'{{{{ ${label} = first . | label "{label}" }}}}' for label in CAUSE_LABELS),
            "{{ end }}",
        ]
    )
    return {
        "alert": rule.name,
        "expr": rule.expr,
        "for": rule.pending,
        "labels": {"severity": rule.severity},
        "annotations": _annotations(rule, lookups * rule.explained + rule.summary, runbook_url),
    }


def grafana_rules(runbook_url: str) -> dict[str, Any]:
    group = {"orgId": 1, "name": "memwatchdog", "folder": FOLDER, "interval": "30s"}
    rules = [_for_grafana(rule, runbook_url) for rule in RULES]
    return {"apiVersion": 1, "groups": [group | {"rules": rules}]}


def _for_grafana(rule: Rule, runbook_url: str) -> dict[str, Any]:
    """Grafana's templates cannot query, so the cause is a second query of the rule.

    A rule has no data if any of its queries has none, so it falls back on the alert's series.
    """
    labels = ", ".join(CAUSE_LABELS)
    cause = f"3600 * {CAUSE} and on({_SERVICE}) ({rule.expr}) or ignoring({labels}) ({rule.expr})"
    queries = {"value": rule.expr} | ({"cause": cause} if rule.explained else {})
    lookups = "{{ $rate := $values.cause.Value }}" + "".join(
        f'{{{{ ${label} := index $values.cause.Labels "{label}" }}}}' for label in CAUSE_LABELS
    )
    any_series = {"type": "math", "expression": "is_number($value)"}
    return {
        "uid": rule.name,
        "title": rule.name,
        "condition": "firing",
        "data": [
            *(_node(n, DATASOURCE, {"expr": e, "instant": True}) for n, e in queries.items()),
            _node("firing", "__expr__", any_series),
        ],
        "for": rule.pending,
        "noDataState": "OK",
        "execErrState": "Error",
        "labels": {"severity": rule.severity},
        "annotations": _annotations(
            rule,
            lookups * rule.explained + rule.summary.replace("$value", "$values.value.Value"),
            runbook_url,
        ),
    }


def _node(name: str, datasource: str, model: dict[str, Any]) -> dict[str, Any]:
    return {
        "refId": name,
        "datasourceUid": datasource,
        "relativeTimeRange": {"from": 600, "to": 0},
        "model": {"refId": name, **model},
    }
