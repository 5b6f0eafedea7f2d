"""Real LeakSanitizer and Valgrind write the logs, and then obey the suppressions."""

import os
import subprocess

import pytest

from tests.support.specimens import build
from tests.support.tools import memwatchdog, memwatchdog_json, need

ONCE, SESSION, FRAME = 1000, 124, 24
QUICKLY = ("--read-inline-info=no", "--undef-value-errors=no")
VALGRIND_OPTIONS = {
    "valgrind": (),
    "valgrind, all kinds": ("--show-leak-kinds=all", "--time-stamp=yes"),
    "valgrind, xml": ("--xml=yes", "--xml-fd=2"),
}


def run(tool, frames, suppressions=None):
    """Return the log of the client under a tool."""
    flags = ("-O0", "-shared", "-fPIC", "-s", "-Wl,-soname,libvendor.so.1")
    library = build("triage/vendor.cpp", *flags, name="libvendor.so.1")
    linking = ("-O0", library, f"-Wl,-rpath,{library.parent}")
    if tool == "lsan":
        command = [build("triage/client.cpp", *linking, "-fsanitize=leak")]
    else:
        command = [need("valgrind"), "--leak-check=full", *QUICKLY, *VALGRIND_OPTIONS[tool]]
        command += [f"--suppressions={suppressions}"] if suppressions else []
        command.append(build("triage/client.cpp", *linking))
    options = f"fast_unwind_on_malloc=0:use_stacks=0:suppressions={suppressions or ''}"
    environment = os.environ | {"LSAN_OPTIONS": options}
    done = subprocess.run([*command, str(frames)], capture_output=True, text=True, env=environment)
    return done.stderr


@pytest.mark.parametrize("tool", ["lsan", *VALGRIND_OPTIONS])
def test_a_real_log_is_summed_by_library(tool):
    found = memwatchdog_json("triage", input=run(tool, 3), status=1)
    [library] = found["libraries"]

    assert found["leaked_bytes"] == library["leaked_bytes"] == ONCE + SESSION + 3 * FRAME
    assert found["unrecorded_bytes"] == 0
    assert library["library"] == "libvendor.so.1"
    assert library["functions"] == ["vendor_init", "vendor::Session::Session(int)", "vendor_frame"]
    assert library["one_time_bytes"] == ONCE
    assert found["reachable_bytes"] == (0 if tool in ("lsan", "valgrind, xml") else 500)


@pytest.mark.parametrize("tool", ["lsan", "valgrind"])
def test_suppressing_what_is_bounded_leaves_what_grows(tool, tmp_path):
    short, long, rules = tmp_path / "short.log", tmp_path / "long.log", tmp_path / "rules.supp"
    short.write_text(run(tool, 2))
    long.write_text(run(tool, 50))
    found = memwatchdog_json("triage", long, "--baseline", short, "--suppressions", rules, status=1)
    trends = [(stack["function"], stack["trend"]) for stack in found["libraries"][0]["stacks"]]

    assert found["growth_bytes"] == 48 * FRAME
    assert trends[0] == ("vendor_frame", "grows")
    assert {trend for _, trend in trends[1:]} == {"bounded"}
    assert memwatchdog("triage", short, "--baseline", short).returncode == 0

    left = memwatchdog_json("triage", input=run(tool, 50, rules), status=1)
    assert left["leaked_bytes"] == 50 * FRAME


@pytest.mark.parametrize(("writer", "reader"), [("lsan", "valgrind"), ("valgrind, xml", "lsan")])
def test_either_tool_obeys_suppressions_from_either_log(writer, reader, tmp_path):
    rules = tmp_path / "rules.supp"
    memwatchdog("triage", "--suppressions", rules, "--tool", reader, input=run(writer, 1))
    assert memwatchdog_json("triage", input=run(reader, 5, rules))["leaked_bytes"] == 0


def test_a_program_that_checks_itself_again_and_again_counts_once(tmp_path):
    program = build("triage/checks.c", "-O0", "-fsanitize=leak")

    log = subprocess.run([program], capture_output=True, text=True).stderr

    assert log.count("SUMMARY") == 8
    found = memwatchdog_json("triage", input=log, status=1)
    assert (found["leaked_bytes"], found["reports"]) == (2 * 3 * 1000, 2)
