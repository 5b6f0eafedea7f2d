"""`inspect` on processes and on saved files."""

import csv
from pathlib import Path

import psutil
import pytest

from tests.support.tools import memwatchdog, memwatchdog_json, public_data


def test_every_byte_of_a_process_is_in_one_region(leak):
    app = leak("idle", 0, name="inspected-by-its-long-name")

    found = memwatchdog_json("inspect", "inspected-by-its-long-name", "--mappings")

    maps = psutil.Process(app.pid).memory_maps(grouped=False)
    assert found["mappings"] == len(found["top_mappings"]) == len(maps)
    assert found["rss_bytes"] == sum(found["regions"].values()) == sum(m.rss for m in maps)
    assert sum(found["libraries"].values()) == found["regions"]["library"]
    assert found["libraries"]["libc.so.6"] > 0
    assert found["regions"]["executable"] > 0


def test_two_readings_show_what_grew(leak):
    app = leak("memfd", 8_000_000)

    found = memwatchdog_json("inspect", app.pid, "--duration", "1s")
    table = memwatchdog("inspect", app.pid, "--duration", "1s").stdout

    assert found["growing_region"] == found["top_mappings"][0]["region"] == "shared"
    assert found["top_mappings"][0]["growth_bytes"] > 2**20
    assert "/memfd:frames" in table


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: ("$ cat smaps\n\n" + text.replace("\n", "\n    ") + "$ ").encode(),
        lambda text: "".join(f"2026-01-02T03:04:05.6Z {t}\n" for t in text.split("\n")).encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(save, tmp_path):
    text = Path("/proc/self/smaps").read_text()
    (tmp_path / "saved.txt").write_bytes(save(text))

    clean = memwatchdog_json("inspect", "-", input=text)

    assert memwatchdog_json("inspect", tmp_path / "saved.txt") == clean


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "not an smaps file"),
        (b"timestamp,rss_bytes\n1,2\n", "not an smaps file"),
        (Path("/proc/self/maps").read_bytes(), "no sizes"),
        (b"x" * 200_000, "a line of more than"),
    ],
    ids=["empty", "csv", "maps", "one line"],
)
def test_a_file_that_is_not_smaps(content, words, tmp_path):
    (tmp_path / "file.txt").write_bytes(content)

    done = memwatchdog("inspect", tmp_path / "file.txt")

    assert done.returncode == 2
    assert words in done.stderr


def test_public_files_give_their_expected_values():
    with public_data("expected.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["file"].startswith("smaps/")]
    found = {
        name: memwatchdog_json("inspect", public_data(name)) for name in {r["file"] for r in rows}
    }

    assert rows
    for row in rows:
        value = found[row["file"]]
        for key in row["key"].split(".", 1):
            value = value[key]
        assert value == int(row["value"]), row
