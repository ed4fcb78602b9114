"""The lifter against Python, for every operation on every kind of value."""

from itertools import product

import pytest

from tests.operations import ON_ONE, ON_TWO, VALUES, require_python_agrees

pytestmark = pytest.mark.slow


def test_operations_on_one_value(tmp_path):
    assert require_python_agrees(tmp_path, list(product(ON_ONE, VALUES, ["0"]))) > 400


def test_operations_on_two_values(tmp_path):
    assert require_python_agrees(tmp_path, list(product(ON_TWO, VALUES, VALUES))) > 100
