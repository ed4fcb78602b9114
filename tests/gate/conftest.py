import pytest

from tests.gate.scratch import Scratch


@pytest.fixture
def repo(tmp_path, monkeypatch, capfd):
    """An empty folder of a user's, as the working directory."""
    root = tmp_path / "repo"
    root.mkdir()
    monkeypatch.chdir(root)
    monkeypatch.delenv("GITHUB_WORKSPACE", raising=False)
    return Scratch(root, capfd)
