import math

import pytest

from memwatchdog.analysis.policy import decide
from memwatchdog.model.rules import CaptureMethod, CapturePolicy, Matcher, Target
from memwatchdog.model.units import HOUR, KIB, MIB
from memwatchdog.store import retention


@pytest.fixture
def root(tmp_path):
    for name in ("1-old", "2-new"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "incident.json").write_bytes(b"x" * 100 * KIB)
        (tmp_path / name / "core.1").write_bytes(b"x" * 2 * MIB)
    return tmp_path


def left(root):
    return sorted(str(path.relative_to(root)) for path in root.glob("*/*"))


@pytest.mark.parametrize(
    ("quota", "kept"),
    [
        (3 * MIB, ["1-old/incident.json", "2-new/core.1", "2-new/incident.json"]),
        (MIB, ["1-old/incident.json", "2-new/incident.json"]),
        (150 * KIB, ["2-new/incident.json"]),
    ],
)
def test_old_goes_before_new_and_large_before_small(root, quota, kept):
    assert retention.make_room(root, quota)
    assert left(root) == kept


def test_nothing_is_deleted_for_a_capture_that_would_not_fit_anyway(root):
    assert not retention.make_room(root, 5 * MIB, needed_bytes=6 * MIB)
    assert len(left(root)) == 4


def test_partial_files_are_cleared_and_links_are_not_followed(root, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "incident.json").touch()
    (root / "0-link").symlink_to(outside)
    (root / "2-new/.core.2.partial").touch()
    (root / ".3-unfinished.partial").mkdir()

    retention.clean_partials(root)
    assert not list(root.glob("**/.*"))
    retention.make_room(root, 0)

    assert left(root) == ["0-link/incident.json"]


def test_a_hundred_alerts_in_a_day_give_a_dump_a_cooldown():
    target = Target("app", Matcher(pid=1), capture=(CaptureMethod.CORE,))
    dumps = [-math.inf]
    for at in (n * 0.24 * HOUR for n in range(100)):
        if decide(target, at - dumps[-1], CapturePolicy()) == "capture":
            dumps.append(at)

    assert len(dumps[1:]) == 20
    assert decide(Target("app", Matcher(pid=1)), math.inf, CapturePolicy()) == "not_asked"
