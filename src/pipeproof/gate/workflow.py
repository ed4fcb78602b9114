"""The GitHub workflow that `init` writes."""

import json
import re
import sys
from importlib.metadata import PackageNotFoundError, distribution
from string import Template
from urllib.parse import urlsplit

from pipeproof.core.errors import InputError, quoted
from pipeproof.gate.needs import Needs

SOURCE_VARIABLE = "PIPEPROOF_SOURCE"
_URL = re.compile(r"(git\+https|git\+ssh|git\+file|https|file)://[^\s{}]+")


class _Template(Template):
    delimiter = "%"  # the shell and GitHub both use $


# Whatever a user chose reaches the scripts through `env`, so none of it is ever read as code.
_WORKFLOW = _Template("""\
name: pipeproof

on:
  pull_request:
  push:

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: %python
      - name: Install
        working-directory: %folder
        env:
          # pipeproof is not on PyPI, so it is installed from a URL and never by its bare name.
          PIPEPROOF_SOURCE: %source
          PIPEPROOF_EXTRAS: %extras
          # Claims on scripts and on losses need torch. Its CPU build is far smaller than PyPI's.
          TORCH: %torch
          # pip's arguments, one on each line: for this repository, and for what else it imports.
          REPOSITORY: %repository
          PACKAGES: %packages
        run: |
          if [ -z "$PIPEPROOF_SOURCE" ]; then
            echo "::error::Set the repository variable PIPEPROOF_SOURCE to a git+https URL."
            exit 2
          fi
          if [ -n "$TORCH" ] &&
            ! python -m pip install --no-index --no-deps "$TORCH" &> /dev/null; then
            python -m pip install uv
            python -m uv pip install --python "$(command -v python)" --torch-backend cpu "$TORCH"
          fi
          # Naming torch again keeps pip from replacing it.
          install() { python -m pip install "$@" ${TORCH:+"$TORCH"}; }
          mapfile -t repository < <(printf %%s "$REPOSITORY")
          mapfile -t packages < <(printf %%s "$PACKAGES")
          if [ -n "$REPOSITORY" ]; then install "${repository[@]}"; fi
          install "pipeproof[$PIPEPROOF_EXTRAS] @ $PIPEPROOF_SOURCE" "${packages[@]}"
      - name: Gate
        working-directory: %folder%variables
        run: |
          out="$RUNNER_TEMP/pipeproof"
          # Nothing that the gate prints about a user's files is taken for a workflow command.
          token="$(python -c 'import secrets; print(secrets.token_hex())')"
          echo "::stop-commands::$token"
          status=0
          pipeproof gate --require-baseline --no-reports --markdown "$out/summary.md" \\
            --junit "$out/junit.xml" --annotations "$out/annotations.txt" \\
            --html "$out/gate.html" 2>&1 || status=$?
          echo "::$token::"
          cat "$out/annotations.txt"
          cat "$out/summary.md" >> "$GITHUB_STEP_SUMMARY"
          exit "$status"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: pipeproof
          path: ${{ runner.temp }}/pipeproof
""")


def workflow_text(source: str | None, needs: Needs, folder: str) -> str:
    """`folder` holds specs/, and is relative to the repository's root."""
    for path in (folder, *needs.repository, *needs.python_path):
        if "${{" in path:
            raise InputError(f"a workflow cannot name the folder {quoted(path)}")
    python_path = f"\n        env:\n          PYTHONPATH: {_yaml(':'.join(needs.python_path))}"
    return _WORKFLOW.substitute(
        source=_yaml(source) if source else f"${{{{ vars.{SOURCE_VARIABLE} }}}}",
        python=_yaml(f"{sys.version_info.major}.{sys.version_info.minor}"),
        extras=_yaml(",".join(needs.extras)),
        torch=_yaml(needs.torch),
        repository=_lines(needs.repository),
        packages=_lines(needs.packages),
        folder=_yaml(folder),
        variables=python_path * bool(needs.python_path),
    )


def _yaml(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _lines(words: tuple[str, ...]) -> str:
    return "\n            ".join(["|", *words]) if words else '""'


def require_url(source: str) -> None:
    if not _URL.fullmatch(source):
        raise InputError(
            f"--source takes a URL such as git+https://HOST/pipeproof@v1, not {quoted(source)}"
        )
    if _holds_a_login(source):
        raise InputError("--source holds a login, which must not be committed in a workflow")


def _holds_a_login(url: str) -> bool:
    login = re.match(r"[^/]*//([^/]*)@", url)
    return bool(login and login[1] != "git")


def installed_source() -> str | None:
    """The URL that this pipeproof was installed from, if CI can use it too."""
    try:
        origin = json.loads(distribution("pipeproof").read_text("direct_url.json") or "{}")
    except (PackageNotFoundError, ValueError):
        return None
    url, git = str(origin.get("url", "")), origin.get("vcs_info")
    if urlsplit(url).scheme not in ("https", "ssh") or "?" in url or _holds_a_login(url):
        return None
    source = f"git+{url}@{git['commit_id']}" if git else url
    return source if _URL.fullmatch(source) else None
