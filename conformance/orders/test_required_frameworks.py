import os
import shutil
import subprocess
import sys

import pytest

from conformance.releases import ROOT

WITHOUT_DEEPSPEED = """
from pipeproof.sources.frameworks import hosting

def test_it(framework, monkeypatch):
    monkeypatch.setattr(hosting, "find_spec", lambda name: None)
    framework("deepspeed:TrainSchedule")
"""


@pytest.mark.parametrize(
    ("required", "outcome"), [("1", "1 failed"), ("torch,paddle", "1 skipped")]
)
def test_a_missing_framework_fails_where_it_is_required(tmp_path, required, outcome):
    shutil.copy(ROOT / "conformance" / "conftest.py", tmp_path)
    (tmp_path / "test_it.py").write_text(WITHOUT_DEEPSPEED)
    variables = {"PIPEPROOF_REQUIRE_FRAMEWORKS": required, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"],
        cwd=tmp_path,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert outcome in done.stdout and bool(done.returncode) == (required == "1")
