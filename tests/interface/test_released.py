"""A program written against a release keeps working. Lines may only be added to released.txt."""

from tests.interface.collect import RELEASED, declared, outputs

DECLARED = ("command ", "setting ", "python ")
LINES = RELEASED.read_text().splitlines()


def test_every_released_command_flag_setting_and_python_name_is_still_there():
    released = {line for line in LINES if line.startswith(DECLARED)}

    assert len(released) > 200
    assert sorted(released - declared()) == []


def test_every_released_json_key_and_metric_is_still_there(tmp_path):
    released = {line for line in LINES if not line.startswith(DECLARED)}

    assert len(released) > 500
    assert sorted(released - set(outputs(tmp_path))) == []
