"""Calls the command line in this process."""

import contextlib
import io
import json
from dataclasses import dataclass

import pytest

from pipeproof.cli.main import main


@dataclass(frozen=True)
class Called:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


def call(line, *more):
    out, err = io.StringIO(), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as leaving,
    ):
        main([*line.split(), *map(str, more)])
    return Called(leaving.value.code, out.getvalue(), err.getvalue())
