"""Writes every copy. A chart can only read files inside its own folder, so it has copies too."""

import argparse
import json
from pathlib import Path

import yaml

from deploy.generate.alerting import RUNBOOK_URL, grafana_rules, prometheus_rules
from deploy.generate.dashboard import dashboard

ROOT = Path(__file__).resolve().parents[2]


def _yaml(document: object) -> str:
    notice = "# Written by `python -m deploy.generate` from deploy/generate/rules.py.\n"
    return notice + yaml.safe_dump(document, sort_keys=False, width=96)


def files(runbook_url: str = RUNBOOK_URL) -> dict[Path, str]:
    rules, board = _yaml(prometheus_rules(runbook_url)), json.dumps(dashboard(), indent=2) + "\n"
    return {
        ROOT / "deploy/prometheus/rules.yml": rules,
        ROOT / "deploy/grafana/provisioning/alerting/memwatchdog.yml": _yaml(
            grafana_rules(runbook_url)
        ),
        ROOT / "deploy/grafana/dashboard.json": board,
        ROOT / "helm/memwatchdog/files/rules.yml": rules,
        ROOT / "helm/memwatchdog/files/dashboard.json": board,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m deploy.generate")
    parser.add_argument("--runbook-url", default=RUNBOOK_URL, help="where docs/alerts.md is read")
    for path, text in files(parser.parse_args().runbook_url).items():
        path.write_text(text)
