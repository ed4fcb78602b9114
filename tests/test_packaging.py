import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent.relative_to(ROOT / "src") for path in ROOT.glob("src/**/*.py")}
    assert set(listed) == {".".join(folder.parts) for folder in folders} | {"pipeproof.models"}
