"""The GitHub workflow that `init` writes."""

import json
import re
from collections.abc import Iterable
from importlib.metadata import PackageNotFoundError, distribution
from string import Template
from urllib.parse import urlsplit

from pipeproof.core.errors import InputError, quoted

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
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install pipeproof
        env:
          # pipeproof is not on PyPI, so it is installed from a URL and never by its bare name.
          PIPEPROOF_SOURCE: %source
          # Add `run` for claims on losses.
          PIPEPROOF_EXTRAS: %extras
        run: |
          if [ -z "$PIPEPROOF_SOURCE" ]; then
            echo "::error::Set the repository variable PIPEPROOF_SOURCE to a git+https URL."
            exit 2
          fi
          python -m pip install "pipeproof[$PIPEPROOF_EXTRAS] @ $PIPEPROOF_SOURCE"
      - name: Gate
        working-directory: %folder
        run: |
          out="$RUNNER_TEMP/pipeproof"
          # Nothing that the gate prints about a user's files is taken for a workflow command.
          token="$(python -c 'import secrets; print(secrets.token_hex())')"
          echo "::stop-commands::$token"
          status=0
          pipeproof gate --no-reports --markdown "$out/summary.md" --junit "$out/junit.xml" \\
            --annotations "$out/annotations.txt" --html "$out/gate.html" 2>&1 || status=$?
          echo "::$token::"
          cat "$out/annotations.txt"
          cat "$out/summary.md" >> "$GITHUB_STEP_SUMMARY"
          exit "$status"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: pipeproof
          path: ${{ runner.temp }}/pipeproof
""")


def workflow_text(source: str | None, extras: Iterable[str], folder: str) -> str:
    """`folder` holds specs/, and is relative to the repository's root."""
    if "${{" in folder:
        raise InputError(f"a workflow cannot name the folder {quoted(folder)}")
    return _WORKFLOW.substitute(
        source=json.dumps(source) if source else f"${{{{ vars.{SOURCE_VARIABLE} }}}}",
        extras=json.dumps(",".join(sorted(set(extras)))),
        folder=json.dumps(folder, ensure_ascii=False),
    )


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
