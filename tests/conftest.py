"""Tests that need the same processes run on one worker, so that those import torch only once."""

from pathlib import Path

import pytest

HERE = Path(__file__).parent
# By how a path begins; the first that fits. Groups also start first, so no long test comes last.
GROUPS = {
    "run/script/": "scripts",
    "gate/test_scripts.py": "scripts",
    "run/": "executor",
    "cli/test_schema.py": "executor",
    "sources/recorder/": "recorder",
    "sources/frameworks/": "recorder",
    "processes/test_loader.py": "recorder",
    "test_api.py": "recorder",
    "sizing/": "sizing",
    "test_docs.py": "docs",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in (item for item in items if item.path.is_relative_to(HERE)):
        path = item.path.relative_to(HERE).as_posix()
        if group := next((name for start, name in GROUPS.items() if path.startswith(start)), None):
            item.add_marker(pytest.mark.xdist_group(group))
