import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeproof.check.listed import check_listed
from pipeproof.core.errors import InputError
from pipeproof.core.findings import Place
from pipeproof.sources.program_file import parse_program, program_text, read_program
from pipeproof.strategies import programs
from tests.building import DATA, compute, lowered, program

SEND = {"op": "send", "peer": 1, "data": "x"}


def text_of(*ops, **top):
    """Rank 0's operation i stands on line i + 2."""
    head = json.dumps({"format": "pipeproof.program/1", **top})[:-1]
    return head + ', "ranks": [[\n' + ",\n".join(map(json.dumps, ops)) + "], []]}"


def meaning(subject):
    return [[replace(op, name=None, place=None) for op in ops] for ops in subject.ops()]


@given(programs())
def test_what_is_written_reads_back(subject):
    again = parse_program(program_text(subject), "p.json")
    assert meaning(again) == meaning(subject)
    assert (again.members, again.buffer, again.order) == (
        subject.members,
        subject.buffer,
        subject.order,
    )


def test_names_are_made_unique_where_after_needs_them():
    subject = program(
        [compute("a"), compute("a"), compute("a#1"), compute(after=(1,))],
        variable_bytes={"v": 8},
        about='say "é"',
        order="any",
    )
    again = parse_program(program_text(subject), "p.json")
    assert meaning(again) == meaning(subject)
    assert (again.about, again.variable_bytes, again.order) == ('say "é"', {"v": 8}, "any")


def test_a_lowered_schedule_keeps_its_fault_as_a_file():
    hanging = lowered("0F0,0F1,0B0,0B1", "1F0,1B0,1F1,1B1", comms="adjacent").program
    (fault,) = check_listed(parse_program(program_text(hanging), "p.json"))
    assert fault.message == check_listed(hanging)[0].message


@given(st.text('\\"[]{}\nx', max_size=6))
def test_brackets_and_quotes_in_a_name_are_only_text(name):
    ops = parse_program(text_of({"op": "compute", "name": name}, SEND), "p.json").ops()[0]
    assert [(op.name, op.place.line) for op in ops] == [(name, 2), (None, 3)]


def test_what_a_part_uses_its_batch_uses():
    part = {**SEND, "name": "part", "reads": ["v"], "after": ["first"]}
    ops = parse_program(
        text_of(
            {"op": "compute", "name": "first"},
            {"op": "batch", "ops": [part]},
            {"op": "compute", "after": ["part"]},
        ),
        "p.json",
    ).ops()[0]
    assert (ops[1].reads, ops[1].after, ops[2].after) == (("v",), (0,), (1,))
    assert [op.place.line for op in ops] == [2, 3, 4]


@pytest.mark.parametrize(
    ("op", "cause"),
    [
        ({**SEND, "op": "sned"}, "did you mean 'send'"),
        ({**SEND, "straem": "s"}, "did you mean 'stream'"),
        ({"op": "send", "data": "x"}, "missing required field `peer`"),
        ({"op": "send", "peer": 1}, "missing required field `data`"),
        ({"peer": 1}, "missing required field `op`"),
        ({**SEND, "peer": "1"}, "peer: Expected `int`"),
        ({**SEND, "peer": True}, "peer: Expected `int`"),
        ({**SEND, "peer": -1}, "peer"),
        ({**SEND, "peer": 2}, "peer 2 is not a rank"),
        ({**SEND, "comm": "solo"}, "peer 1 is not a member"),
        ({**SEND, "comm": "theirs"}, "rank 0 is not a member"),
        ({**SEND, "after": ["frist"]}, "did you mean 'first'"),
        ({**SEND, "name": "self", "after": ["self"]}, "unknown earlier operation"),
        ({**SEND, "after": "first"}, "Expected `array`"),
        ({"op": "compute", "comm": "a"}, "unknown field 'comm'"),
        ({"op": "batch", "ops": []}, "length >= 1"),
        ({"op": "batch", "ops": [{"op": "compute"}]}, "choose from send, recv"),
        ({"op": "batch", "ops": [{**SEND, "stream": "s"}]}, "use its stream"),
    ],
)
def test_a_bad_operation_is_named_with_its_line(op, cause):
    text = text_of({"op": "compute", "name": "first"}, op, comms={"solo": [0], "theirs": [1]})
    with pytest.raises(InputError, match=cause) as caught:
        parse_program(text, "p.json")
    assert caught.value.place == Place("p.json", 3)
    assert "rank 0, operation 1" in str(caught.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "ends too early"),
        ("[]", "names no format"),
        ('{"format": "pipeproof.program/2"}', "this release reads"),
        (text_of(), "no operations"),
        (text_of(SEND, bufer=1), "did you mean 'buffer'"),
        (text_of(SEND, buffer=-1), "buffer"),
        (text_of(SEND, order="anyy"), "did you mean 'any'"),
        (text_of(SEND, comms={"a": [0, 0]}), "distinct ranks"),
        (text_of(SEND, comms={"a": [0, 5]}), "distinct ranks"),
        (text_of(SEND).replace('"peer": 1', '"peer": 0, "peer": 1'), "p.json:2.*given twice"),
        (text_of(SEND).replace("], []]", ",], []]"), "remove the comma"),
        ("// mine\n" + text_of(SEND), "no comments"),
        ("[" * 100_000, "nested beyond"),
        ('{"buffer": ' + "9" * 9000 + "}", "too many digits"),
        (text_of({**SEND, "data": "\ud800"}), "half of a Unicode character"),
        (text_of(*[{"op": "compute", "name": "a"}] * 2, {**SEND, "after": ["a"]}), "several"),
    ],
    ids=lambda value: value[-30:],
)
def test_bad_files(text, cause):
    with pytest.raises(InputError, match=cause) as caught:
        parse_program(text, "p.json")
    assert caught.value.place.file == "p.json"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_windows_saves_it(encoding, tmp_path):
    original = DATA / "programs/flag-sync-races.json"
    (tmp_path / "p.json").write_text(original.read_text(), encoding, newline="\r\n")
    assert meaning(read_program(tmp_path / "p.json")) == meaning(read_program(original))


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 3) | st.floats() | st.sampled_from(["", "send"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("op"), inner),
    max_leaves=3,
)


@settings(max_examples=300)
@given(st.sampled_from(["flag-sync-races", "crossed-sends-batched"]), st.data())
def test_any_value_anywhere_is_read_or_refused(name, data):
    parent = content = json.loads((DATA / "programs" / f"{name}.json").read_text())
    key = "ranks"
    for _ in range(data.draw(st.integers(0, 5))):
        if isinstance(parent[key], dict | list) and parent[key]:
            parent = parent[key]
            key = data.draw(st.sampled_from(list(parent if isinstance(parent, dict) else range(1))))
    parent[key] = data.draw(JUNK)
    try:
        read = parse_program(json.dumps(content), "p.json")
    except InputError as error:
        assert error.place.file == "p.json"
    else:
        assert len(read) == sum(map(len, content["ranks"]))
