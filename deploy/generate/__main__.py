"""Writes every copy. A chart can only read files inside its own folder, so it has copies too."""

import json
from pathlib import Path

import yaml

from deploy.generate.alerting import grafana_rules, prometheus_rules
from deploy.generate.dashboard import dashboard

ROOT = Path(__file__).resolve().parents[2]


def _yaml(document: object) -> str:
    notice = "# Written by `python -m deploy.generate` from deploy/generate/rules.py.\n"
    return notice + yaml.safe_dump(document, sort_keys=False, width=96)


def files() -> dict[Path, str]:
    rules, board = _yaml(prometheus_rules()), json.dumps(dashboard(), indent=2) + "\n"
    return {
        ROOT / "deploy/prometheus/rules.yml": rules,
        ROOT / "deploy/grafana/provisioning/alerting/memwatchdog.yml": _yaml(grafana_rules()),
        ROOT / "deploy/grafana/dashboard.json": board,
        ROOT / "helm/memwatchdog/files/rules.yml": rules,
        ROOT / "helm/memwatchdog/files/dashboard.json": board,
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
