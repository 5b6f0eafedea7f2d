"""Writes the rules in the forms that Prometheus and Grafana read."""

from typing import Any

from deploy.generate.rules import CAUSE, CAUSE_LABELS, RULES, Rule

DATASOURCE = "memwatchdog-prometheus"
_SERVICE = "instance, service"


def _annotations(rule: Rule, summary: str) -> dict[str, str]:
    return {"summary": summary, "runbook": f"docs/alerts.md#{rule.name.lower()}"}


def prometheus_rules() -> dict[str, Any]:
    return {"groups": [{"name": "memwatchdog", "rules": list(map(_for_prometheus, RULES))}]}


def _for_prometheus(rule: Rule) -> dict[str, Any]:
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
        "annotations": _annotations(rule, lookups * rule.explained + rule.summary),
    }


def grafana_rules() -> dict[str, Any]:
    group = {"orgId": 1, "name": "memwatchdog", "folder": "memwatchdog", "interval": "30s"}
    return {"apiVersion": 1, "groups": [group | {"rules": list(map(_for_grafana, RULES))}]}


def _for_grafana(rule: Rule) -> dict[str, Any]:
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
            rule, lookups * rule.explained + rule.summary.replace("$value", "$values.value.Value")
        ),
    }


def _node(name: str, datasource: str, model: dict[str, Any]) -> dict[str, Any]:
    return {
        "refId": name,
        "datasourceUid": datasource,
        "relativeTimeRange": {"from": 600, "to": 0},
        "model": {"refId": name, **model},
    }
