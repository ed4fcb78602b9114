import pytest

from pipeproof.check.result import Span, Timeline
from pipeproof.render.terminal_timeline import timeline_text
from pipeproof.sources.model_file import BUILT_IN
from tests.render.html.samples import checked


def text_of(name, width, **settings):
    return timeline_text(checked(name, **settings).timeline, width)


def test_1f1b_reads_as_in_the_papers():
    assert text_of("1f1b", 40, pp=2, microbatches=3).splitlines() == [
        "rank 0  F0F1....B0--F2B1--..B2--",
        "rank 1  ..F0B0--F1B1--F2B2--....",
        "time    0                     12",
        "",
        "F forward   B backward   . idle",
    ]


def test_stages_are_named_only_where_a_rank_has_several_and_all_have_room():
    assert "0F0---" in text_of("zb-v", 200, pp=2, microbatches=2)
    assert "rank 0  F0F1" in text_of("zb-v", 40, pp=2, microbatches=2)
    assert "rank 0  F0----F1" in text_of("zb-h1", 200, pp=2, microbatches=2)


@pytest.mark.parametrize("name", BUILT_IN)
def test_no_line_is_wider_than_the_terminal(name):
    timeline = checked(name, pp=12, microbatches=24, comms="adjacent").timeline
    for width in (30, 79, 200):
        lines = timeline_text(timeline, width).splitlines()
        assert max(map(len, lines)) <= width
        assert lines[11].startswith("rank 11  ")


def test_a_hang_names_where_each_rank_is_stuck():
    text = text_of("1f1b", 60, pp=2, microbatches=2, comms="adjacent")
    assert text.splitlines()[0].endswith(" X")
    assert "rank 1 never finishes send 1B0 to rank 0" in text


def test_a_programs_communication_shows_and_its_names_cannot_drive_the_terminal():
    spans = (
        Span(0, 0, "main", "collective", "sum", 0, 1),
        Span(0, 1, "main", "send", "\x1b[2J", 1, None),
    )
    text = timeline_text(Timeline(spans, ()), 80)
    assert text.startswith("rank 0  ~~~~~~ X")
    assert r"never finishes \x1b[2J" in text
    assert timeline_text(Timeline((), ()), 80) == "(no operations)"
