"""The alert rules, the dashboard and the compose file, each judged by its own tool."""

import json
import subprocess
import sys

import pytest
import yaml

from deploy.generate.__main__ import files
from deploy.generate.alerting import FOLDER
from deploy.generate.rules import RULES
from tests.support.tools import ROOT, TOOLS, need, unavailable

DEPLOY = ROOT / "deploy"
PROVISIONING = DEPLOY / "grafana/provisioning"
DASHBOARD = json.loads((DEPLOY / "grafana/dashboard.json").read_text())


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_copy_is_what_the_source_gives():
    stale = [path.name for path, text in files().items() if path.read_text() != text]

    assert stale == [], "run python -m deploy.generate"


def test_promtool_passes_the_settings_and_the_rules_tests():
    run(need("promtool"), "check", "config", "prometheus.yml", cwd=DEPLOY / "prometheus")
    run(need("promtool"), "test", "rules", "rules_test.yml", cwd=DEPLOY / "prometheus")


@pytest.mark.parametrize("name", [rule.name for rule in RULES])
def test_every_rule_is_seen_to_fire_and_has_a_runbook_entry(name):
    tests = yaml.safe_load((DEPLOY / "prometheus/rules_test.yml").read_text())["tests"]
    checks = [check for test in tests for check in test["alert_rule_test"]]

    assert {"exp_alerts" in check for check in checks if check["alertname"] == name} == {
        True,
        False,
    }
    assert f"\n### {name}\n" in (ROOT / "docs/alerts.md").read_text()


def test_the_dashboard_has_grafanas_types(tmp_path):
    """The types are TypeScript enums where the JSON has their values, so those are widened."""
    modules = TOOLS / "grafana/node_modules"
    if not modules.exists():
        unavailable("Grafana's schema is missing; `make test` installs it")
    (tmp_path / "node_modules").symlink_to(modules)
    (tmp_path / "check.ts").write_text(f"""
        import type {{ Dashboard }} from "@grafana/schema";
        type Plain<T> = T extends string ? `${{T}}`
            : T extends object ? {{ [K in keyof T]: Plain<T[K]> }} : T;
        type Json = Omit<Plain<Dashboard>, "annotations"> & {{ annotations: unknown }};
        export const dashboard: Json = {json.dumps(DASHBOARD, indent=1)};
    """)

    compiler = modules / "typescript/bin/tsc"
    run(need("node"), compiler, "--noEmit", "--strict", "--skipLibCheck", "check.ts", cwd=tmp_path)

    assert {panel["type"] for panel in DASHBOARD["panels"]} == {
        "row",
        "stat",
        "table",
        "timeseries",
    }


def survives(ours, theirs):
    """Say whether all that we wrote is still there, beside any defaults that were filled in."""
    if isinstance(ours, dict):
        return all(
            key in theirs and survives(value, theirs[key])
            for key, value in ours.items()
            if value is not None
        )
    if isinstance(ours, list):
        return len(ours) == len(theirs) and all(map(survives, ours, theirs))
    return ours == theirs


@pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")
@pytest.mark.skipif(sys.version_info < (3, 11), reason="Grafana's SDK needs Python 3.11")
def test_grafanas_sdk_knows_every_key_of_the_panels_and_the_rules():
    from grafana_foundation_sdk.cog.encoder import JSONEncoder
    from grafana_foundation_sdk.cog.plugins import register_default_plugins
    from grafana_foundation_sdk.models import alerting, dashboard

    register_default_plugins()
    (group,) = yaml.safe_load((PROVISIONING / "alerting/memwatchdog.yml").read_text())["groups"]

    def through(model, document):
        return json.loads(JSONEncoder().encode(model.from_json(document)))

    for ours, theirs in zip(
        DASHBOARD["panels"], through(dashboard.Dashboard, DASHBOARD)["panels"], strict=True
    ):
        assert survives(ours, theirs), (ours, theirs)
    for rule in group["rules"]:
        assert survives(rule, through(alerting.Rule, rule)), rule


def test_the_alert_provisioning_holds_together():
    """What the SDK lets through."""
    (group,) = yaml.safe_load((PROVISIONING / "alerting/memwatchdog.yml").read_text())["groups"]
    (source,) = yaml.safe_load((PROVISIONING / "datasources/prometheus.yml").read_text())[
        "datasources"
    ]

    assert (group["orgId"], group["name"], group["folder"]) == (1, "memwatchdog", FOLDER)
    for rule in group["rules"]:
        sources = {node["refId"]: node["datasourceUid"] for node in rule["data"]}
        assert sources.pop(rule["condition"]) == "__expr__"
        assert set(sources.values()) == {source["uid"]}
        assert (rule["noDataState"], rule["execErrState"]) == ("OK", "Error")
        assert len(rule["uid"]) <= 40


def test_the_dashboard_is_not_named_as_its_folder():
    provisioning = yaml.safe_load((PROVISIONING / "dashboards/memwatchdog.yml").read_text())

    assert provisioning["providers"][0]["folder"] == FOLDER
    assert FOLDER.lower() != DASHBOARD["title"].lower()


def test_every_copy_of_the_rules_takes_your_runbooks_address():
    texts = [
        text for path, text in files("https://wiki.example/leaks").items() if path.suffix == ".yml"
    ]

    for rules in (yaml.safe_load(text)["groups"][0]["rules"] for text in texts):
        assert [rule["annotations"]["runbook_url"] for rule in rules] == [
            f"https://wiki.example/leaks#{rule.name.lower()}" for rule in RULES
        ]
    assert len(texts) == 3


def test_compose_accepts_its_file_and_finds_what_it_mounts():
    project = json.loads(run(need("docker-compose"), "config", "--format", "json", cwd=DEPLOY))

    volumes = [volume for service in project["services"].values() for volume in service["volumes"]]
    bound = [ROOT / volume["source"] for volume in volumes if volume["type"] == "bind"]
    assert len(bound) == 4
    assert all(path.exists() for path in bound)
