from hypothesis import given
from hypothesis import strategies as st

from pipeproof.core.machines import MACHINES
from pipeproof.sources.recorder.journal import Group, Journal, Message

EVENTS = st.lists(
    st.tuples(st.sampled_from(["send", "recv", "wait", "compute"]), st.integers(0, 20))
)


def ancestors(calls):
    found, last = [], {}
    for position, call in enumerate(calls):
        direct = {*call.after, *last.get(call.stream, ())}
        found.append(direct.union(*(found[earlier] for earlier in direct)))
        last[call.stream] = [position]
    return found


@given(EVENTS, st.sampled_from([m for m in MACHINES.values() if m.receives_wait_for_compute]))
def test_the_few_waits_that_are_kept_imply_all_and_no_more(events, machine):
    journal, waited, plain = Journal(0, machine), set(), []
    for number, (event, choice) in enumerate(events):
        if event == "wait":
            if plain:
                journal.wait(choice % len(plain))
                waited.add(choice % len(plain))
            continue
        if event == "compute":
            journal.compute("work")
        else:
            message = Message("x", event == "send", 1 + choice % 2)
            journal.transfer(Group((0, 1, 2)), message, number)
        plain.append(type(call := journal.calls[-1])(call.op, call.stream, tuple(waited), None))
        if event == "compute":
            waited.add(len(plain) - 1)
    assert ancestors(journal.calls) == ancestors(plain)
