from pathlib import Path

import pytest


def pytest_collection_modifyitems(items):
    """The first test of a file may have to build its guest. Each script has a limit of its own."""
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.timeout(3600))
