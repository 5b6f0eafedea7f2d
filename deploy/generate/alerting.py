"""Writes the rules in the forms that Prometheus and Grafana read."""

from typing import Any

from deploy.generate.rules import RULES, Rule

DATASOURCE = "memwatchdog-prometheus"
_PROCESS = "instance, target, pid"


def _annotations(rule: Rule, summary: str) -> dict[str, str]:
    return {"summary": summary, "runbook": f"docs/alerts.md#{rule.name.lower()}"}


def prometheus_rules() -> dict[str, Any]:
    return {"groups": [{"name": "memwatchdog", "rules": list(map(_for_prometheus, RULES))}]}


def _for_prometheus(rule: Rule) -> dict[str, Any]:
    lookups = "".join(
        f'{{{{ ${label} := "" }}}}'
        f'{{{{ with printf "topk(1, {metric}{{instance=%q,target=%q,pid=%q}} > 0)"'
        " $labels.instance $labels.target $labels.pid | query }}"
        f'{{{{ ${label} = first . | label "{label}" }}}}{{{{ end }}}}'
        for label, metric in rule.details
    )
    return {
        "alert": rule.name,
        "expr": rule.expr,
        "for": rule.pending,
        "labels": {"severity": rule.severity},
        "annotations": _annotations(rule, lookups + rule.summary),
    }


def grafana_rules() -> dict[str, Any]:
    group = {"orgId": 1, "name": "memwatchdog", "folder": "memwatchdog", "interval": "30s"}
    return {"apiVersion": 1, "groups": [group | {"rules": list(map(_for_grafana, RULES))}]}


def _for_grafana(rule: Rule) -> dict[str, Any]:
    """Grafana's templates cannot query, so each detail is a query of the rule.

    A rule has no data if any of its queries has none, so each falls back on the alert's series.
    """
    queries = {"value": rule.expr} | {
        label: f"({rule.expr}) * on({_PROCESS}) group_left({label})"
        f" topk by({_PROCESS}) (1, {metric} > 0) or ignoring({label}) ({rule.expr})"
        for label, metric in rule.details
    }
    lookups = "".join(
        f"{{{{ ${label} := $values.{label}.Labels.{label} }}}}" for label, _ in rule.details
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
            rule, lookups + rule.summary.replace("$value", "$values.value.Value")
        ),
    }


def _node(name: str, datasource: str, model: dict[str, Any]) -> dict[str, Any]:
    return {
        "refId": name,
        "datasourceUid": datasource,
        "relativeTimeRange": {"from": 600, "to": 0},
        "model": {"refId": name, **model},
    }
