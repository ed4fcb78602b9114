"""Random scripts: right ones, with up to two slips. A slip may leave a script right."""

from dataclasses import replace

from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from conformance.gloo.right_scripts import STEPS, WIDE, right_script
from conformance.gloo.scripts import (
    BARRIERS,
    REDUCING,
    TRANSFERS,
    WORLD,
    Batch,
    Call,
    Fill,
    NewGroup,
    Read,
    Wait,
    calls_in,
    views_in,
)

_TRIES = 8  # to find a place where a slip applies

# The form that takes lists, and which of the inputs (0) and outputs (1) become one.
_LISTED = {
    "all_gather_into_tensor": ("all_gather", [1]),
    "reduce_scatter_tensor": ("reduce_scatter", [0]),
    "all_to_all_single": ("all_to_all", [0, 1]),
}


def _dropped(random, own, at):
    gone = {call.handle for call in calls_in(own[at])}
    kept = own[:at] + own[at + 1 :]
    return [s for s in kept if not (isinstance(s, Wait) and s.handle in gone)]


def _moved(direction):
    def move(random, own, at):
        others = own[:at] + own[at + 1 :]
        to = random.randint(0, at) if direction < 0 else random.randint(at, len(others))
        return [*others[:to], own[at], *others[to:]]

    return move


def _repeated(random, own, at):
    to = random.randint(at, len(own))
    return [*own[:to], own[at], *own[to:]]


def _reworded(form):
    return lambda random, own, at: [*own[:at], replace(own[at], form=form), *own[at + 1 :]]


def _touched(touch):
    def insert(random, own, at):
        views = views_in(own[at])
        to = min(at + random.choice([1, 1, 2, 4]), len(own))
        return [*own[:to], touch(random.choice(views)), *own[to:]] if views else own

    return insert


def _made_blocking(random, own, at):
    rest = _dropped(random, own, at)
    return [*rest[:at], replace(own[at], blocks=True), *rest[at:]]


def _swapped(random, own, at):
    """The next call comes before this one."""
    later = [index for index in range(at + 1, len(own)) if calls_in(own[index])]
    return [*own[:at], own[later[0]], *own[at : later[0]], *own[later[0] + 1 :]] if later else own


_CALLS = Call | Batch
# Of a rank's statements: the kind that is picked, and what becomes of the list.
_OF_ORDER = {
    "wait dropped": (Wait, _dropped),
    "wait earlier": (Wait, _moved(-1)),
    "wait later": (Wait, _moved(1)),
    "wait repeated": (Wait, _repeated),
    "wait by future": (Wait, _reworded("{}.get_future().wait()")),
    "handle deleted": (Wait, _reworded("del {}")),
    "call dropped": (_CALLS, _dropped),
    "call earlier": (_CALLS, _moved(-1)),
    "call later": (_CALLS, _moved(1)),
    "calls swapped": (_CALLS, _swapped),
    "call blocks": (Call, _made_blocking),
    "buffer read": (_CALLS, _touched(Read)),
    "buffer written": (_CALLS, _touched(lambda view: Fill(view, 50))),
    "read earlier": (Read, _moved(-1)),
    "write earlier": (Fill, _moved(-1)),
    "write later": (Fill, _moved(1)),
    "group dropped": (NewGroup, _dropped),
    "group earlier": (NewGroup, _moved(-1)),
}


def _other_peer(random, call, script, rank):
    others = set(script.members(rank, call.group)) - {call.peer, rank}
    has_peer = call.peer not in (None, rank) and others
    return replace(call, peer=random.choice(sorted(others))) if has_peer else call


def _other_group(random, call, script, rank):
    members = script.members(rank, call.group)
    names = [WORLD, *(s.name for s in script.ranks[rank] if isinstance(s, NewGroup))]
    alike = [name for name in names if script.members(rank, name) == members]
    return replace(call, group=random.choice(alike))


def _other_tag(random, call, script, rank):
    return replace(call, tag=random.choice([-1, 0, 1, 1, 2, 3])) if call.kind in TRANSFERS else call


def _other_reduction(random, call, script, rank):
    if call.kind not in REDUCING or call.inputs[0].dtype not in WIDE:
        return call
    halves = len(script.members(rank, call.group)) != 3  # so that an average is exact
    return replace(call, reduction=random.choice(["MIN", "BOR", *["AVG"] * halves]))


def _other_barrier(random, call, script, rank):
    is_barrier = call.kind in BARRIERS and call.blocks
    return replace(call, kind=BARRIERS[call.kind == "barrier"]) if is_barrier else call


def _other_form(random, call, script, rank):
    """A list of parts in place of one joined tensor."""
    if call.kind not in _LISTED:
        return call
    members = len(script.members(rank, call.group))
    sides = [call.inputs, call.outputs]
    for side in _LISTED[call.kind][1]:
        (whole,) = sides[side]
        if whole.transposed or whole.shape[0] % members:
            return call
        part = replace(whole, shape=(whole.shape[0] // members, *whole.shape[1:]))
        starts = (whole.start + member * part.size * part.step for member in range(members))
        sides[side] = tuple(replace(part, start=start) for start in starts)
    return replace(call, kind=_LISTED[call.kind][0], inputs=sides[0], outputs=sides[1])


def _of_buffers(change, every):
    """Changes all of a call's buffers, or one."""

    def changed(random, call, script, rank):
        views = call.views if every else random.sample(call.views, min(len(call.views), 1))
        variant = random.random()
        return _with_views(call, {view: change(view, variant) for view in views})

    return changed


def _longer(view, _):
    return replace(view, shape=(view.size + 1,), transposed=False)


def _reshaped(view, variant):
    shape = view.shape[::-1] if variant < 0.5 else (2, view.size // 2)
    return view if view.size % 2 else replace(view, shape=shape)


def _retyped(view, variant):
    dtypes = (*WIDE, "int16")
    return replace(view, dtype=dtypes[int(variant * len(dtypes))]) if view.dtype in WIDE else view


_OF_ARGUMENTS = {
    "peer": _other_peer,
    "group": _other_group,
    "tag": _other_tag,
    "reduction": _other_reduction,
    "barrier": _other_barrier,
    "form": _other_form,
    "size": _of_buffers(_longer, every=True),
    "shape": _of_buffers(_reshaped, every=False),
    "type": _of_buffers(_retyped, every=True),
    "gaps": _of_buffers(lambda view, _: replace(view, step=2), every=False),
    "transposed": _of_buffers(lambda v, _: replace(v, transposed=len(v.shape) == 2), every=False),
}
SLIPS = (*_OF_ORDER, *_OF_ARGUMENTS)


def _with_views(statement, new):
    if isinstance(statement, Fill | Read):
        return replace(statement, view=new.get(statement.view, statement.view))
    inputs, outputs = (
        tuple(new.get(v, v) for v in s) for s in (statement.inputs, statement.outputs)
    )
    return replace(statement, inputs=inputs, outputs=outputs)


def _with_call(statements, old, call):
    """The rank's reads and writes follow the call to its new buffers."""
    pairs = zip(old.inputs + old.outputs, call.inputs + call.outputs, strict=True)
    views = dict(pairs) if call.kind == old.kind else {}
    for statement in statements:
        if isinstance(statement, Fill | Read):
            yield _with_views(statement, views)
        elif isinstance(statement, Batch):
            yield Batch(tuple(call if part == old else part for part in statement.calls))
        else:
            yield call if statement == old else statement


def _changed_arguments(random, script, change):
    """At one end of an exchange, or in the same way at all."""
    ends = [(r, c) for r, own in enumerate(script.ranks) for s in own for c in calls_in(s)]
    chosen = random.sample(ends, min(len(ends), 1))
    if chosen and random.random() < 0.3:
        chosen = [end for end in ends if end[1].exchange == chosen[0][1].exchange]
    ranks, state = list(script.ranks), random.getstate()
    for rank, call in chosen:
        random.setstate(state)
        ranks[rank] = tuple(_with_call(ranks[rank], call, change(random, call, script, rank)))
    return replace(script, ranks=tuple(ranks))


def _changed_order(random, script, kind, change):
    ranks = list(script.ranks)
    places = [
        (r, at) for r, own in enumerate(ranks) for at, s in enumerate(own) if isinstance(s, kind)
    ]
    for rank, at in random.sample(places, min(len(places), 1)):
        ranks[rank] = tuple(change(random, ranks[rank], at))
    return replace(script, ranks=tuple(ranks))


def _names_exist(statements):
    known = {WORLD}
    for statement in statements:
        if isinstance(statement, NewGroup):
            known.add(statement.name)
        elif isinstance(statement, Wait):
            if statement.handle not in known:
                return False
            known -= {statement.handle} if statement.form.startswith("del") else set()
        for call in calls_in(statement):
            if call.group not in known:
                return False
            known.add(call.handle)
    return True


def perturbed(random, script, slip):
    for _ in range(_TRIES):
        if slip in _OF_ORDER:
            changed = _changed_order(random, script, *_OF_ORDER[slip])
        else:
            changed = _changed_arguments(random, script, _OF_ARGUMENTS[slip])
        if changed != script and all(map(_names_exist, changed.ranks)):
            return replace(changed, changes=(*script.changes, slip))
    return script


@st.composite
def scripts(draw):
    random = draw(st.randoms(use_true_random=True))
    steps = [draw(st.sampled_from(STEPS)) for _ in range(draw(st.integers(2, 7)))]
    script = right_script(
        random, draw(st.sampled_from([2, 3, 2, 3, 4])), steps, draw(st.booleans())
    )
    # Not drawn: Hypothesis makes runs of like examples, which would then have like slips too.
    slips = random.choice([0, 1, 1, 1, 1, 2, 2])
    for slip in random.sample(SLIPS, len(SLIPS)):
        if len(script.changes) < slips:
            script = perturbed(random, script, slip)
    return script


def drawn(count, start):
    """So many scripts, no two with the same source."""
    found = {}
    quick = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}

    @settings(max_examples=count, phases=[Phase.generate], **quick)
    @given(scripts())
    def collect(script):
        if any(calls_in(statement) for own in script.ranks for statement in own):
            found.setdefault(script.source, script)

    for attempt in range(count):
        if len(found) < count:
            seed(f"{start} {attempt}")(collect)()
    return list(found.values())[:count]
