from pathlib import Path

import pytest

from pipeproof.check.result import PeakBound
from pipeproof.commands.check import check
from pipeproof.commands.peak_bound import with_peak_bound
from pipeproof.core.settings import Settings

MODEL = """from pipeproof.model import slot_model
model = slot_model(
    "mine",
    forward=lambda microbatch: microbatch,
    backward=lambda microbatches, microbatch: microbatches + microbatch,
    peak={peak},
)
"""


def bound_of(subject, **size):
    settings = Settings(**size)
    return with_peak_bound(check(str(subject), settings), str(subject), settings).peak_bound


def test_a_built_in_models_bound_is_proved():
    assert bound_of("1f1b", pp=3, microbatches=6) == PeakBound((3, 2, 1), proved=True)


@pytest.mark.parametrize(
    ("peak", "expected"),
    [
        ("lambda microbatches: microbatches", PeakBound((4, 4), proved=True)),
        ("lambda pp: 2 * pp", PeakBound((4, 4), proved=False)),  # right at this size only
        ("lambda pp: pp", PeakBound((2, 2), proved=False)),
        ("None", None),
    ],
)
def test_a_users_bound_is_called_proved_only_if_it_holds_at_every_size(tmp_path, peak, expected):
    (tmp_path / "mine.py").write_text(MODEL.format(peak=peak))
    assert bound_of(tmp_path / "mine.py", pp=2, microbatches=4) == expected


def test_a_csv_and_a_refused_size_have_no_bound():
    assert bound_of(Path(__file__).parents[1] / "data/torch/GPipe_2_1_4_compute_only.csv") is None
    assert bound_of("eager-1f1b", pp=4, microbatches=2) is None
