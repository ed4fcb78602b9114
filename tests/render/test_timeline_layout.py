from pipeproof.check.result import Span, Timeline
from pipeproof.render.timeline_layout import lay_out

HUNG = Timeline(
    (
        Span(0, 0, "main", "compute", "a", 0, 2),
        Span(0, 1, "10-11", "send", "hangs", 1, None),
        Span(0, 2, "9-10", "recv", "never", None, None),
        Span(0, 3, "main", "compute", "never", None, None),
        Span(1, 0, "main", "compute", "b", 3, 5),
    ),
    (),
)


def test_what_never_finishes_queues_up_after_the_last_event():
    layout = lay_out(HUNG)
    assert (layout.stop, layout.slot, layout.extent) == (5, 2, 11)
    assert layout.left == (0, 1, 7, 9, 3)
    assert layout.right == (2, 7, 9, 11, 5)


def test_the_queue_follows_a_witnesss_launch_order():
    assert lay_out(HUNG, launch=((0, 1, 3, 2), (0,))).left == (0, 1, 9, 7, 3)


def test_compute_is_a_ranks_first_lane_and_numbers_are_in_order():
    assert lay_out(HUNG).lanes == ((0, "main"), (0, "9-10"), (0, "10-11"), (1, "main"))


def test_a_hang_at_the_very_start_still_has_a_width():
    layout = lay_out(Timeline((Span(0, 0, "main", "send", "s", 0, None),), ()))
    assert (layout.left, layout.right, layout.extent) == ((0,), (1,), 1)
