"""The `data` of each message: all that must agree between its partners, and no more."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from operator import mul

from pipeproof.core.calls import MONITORED, Gradient, Payload
from pipeproof.lower.calls.drafts import Message
from pipeproof.lower.calls.host import Host
from pipeproof.lower.calls.rows import is_header


def name_meeting(partners: list[Message], members: Sequence[int], *, fully_marked: bool) -> None:
    """Unless every compute is marked, an end with no name means what its partner does."""
    real = [(message, message.payload) for message in partners if message.payload]
    if not real:
        return
    contents = [_contents(payload) for _, payload in real]
    if real[0][1].gives:
        _show_disputed_share(real, members, contents)
    if len(set(contents)) == 1 and not _are_views([payload.shape for _, payload in real]):
        contents = [f"{payload.shape} x {payload.dtype}" for _, payload in real]
    labelled = any(message.label for message in partners)
    names = [m.label if labelled or not m.action else m.action.message for m, _ in real]
    known = "" if fully_marked else next(filter(None, names), "")
    alike = len(set(contents)) == 1
    for (message, _), own, content in zip(real, names, contents, strict=True):
        name = own or known
        message.data = f"{name} ({content})" if name and not alike else name or content
    for message in partners[len(real) :]:
        message.data = partners[0].data


def _contents(payload: Payload) -> str:
    if payload.kind == "barrier":
        return "all members"
    if payload.kind == MONITORED:
        return f"a signal of {MONITORED}, tag {payload.tag}"
    text = payload.dtype if payload.gives else f"{payload.elements} x {payload.dtype}"
    text += f" as {payload.layout}" if payload.layout else ""
    return f"{text}, tag {payload.tag}" if payload.tag else text


def _are_views(shapes: Sequence[tuple[int, ...]]) -> bool:
    """Whether one shape only merges dimensions of the other, as (8, 6) does of (2, 4, 6)."""
    cuts = sorted(
        ({1, *accumulate(shape, mul)} for shape in set(shapes) if 0 not in shape), key=len
    )
    return all(coarse <= fine for coarse, fine in pairwise(cuts))


def _show_disputed_share(
    real: Sequence[tuple[Message, Payload]], members: Sequence[int], contents: list[str]
) -> None:
    """In an all-to-all only the two ends of each share must agree on its size."""
    gets = {
        message.rank: dict(zip(members, payload.gets, strict=False)) for message, payload in real
    }
    for message, payload in real:
        for target, given in zip(members, payload.gives, strict=False):
            expected = gets.get(target, {}).get(message.rank, given)
            if expected == given:
                continue
            way = f"from rank {message.rank} to rank {target}"
            for index, (partner, _) in enumerate(real):
                count = expected if partner.rank == target else given
                both = f"{given} given and {expected} taken"
                own_share = partner is message and target == message.rank
                contents[index] += f", {both if own_share else count} {way}"
            return


def name_gradients(hosts: Sequence[Host]) -> set[Message]:
    """Give different data to the ends of a gradient that the autograd graphs disagree about.

    Returns the messages that the graphs vouch for: the gradients, and what they answer.
    """
    carried: dict[Message, set[Message]] = {}  # by a send: the gradient of these receives
    wanted: list[tuple[Message, list[Message], Gradient]] = []
    for host in hosts:
        for gradient in host.calls.gradients:
            message = host.handles[gradient.row].message
            of = [host.handles[row].message for row in gradient.of]
            if message.sends:
                carried.setdefault(message, set()).update(of)
            else:
                wanted.append((message, of, gradient))
    outputs = {root for _, roots, _ in wanted for root in roots}
    vouched: set[Message] = set()
    for receive, roots, gradient in wanted:
        send = _other_end(receive)
        if send is None:
            continue
        answered = [end for end in map(_other_end, roots) if end and end.rank == send.rank]
        leaves = carried.get(send)
        if leaves and leaves.intersection(answered):
            vouched.update(send.partners, *(end.partners for end in answered))
        elif send.data == receive.data and (
            (leaves and answered) or _is_output(send, outputs, carried)
        ):
            where = f" at {gradient.place}" if gradient.place else ""
            receive.remark = (
                f"The autograd graphs show this: the backward{where} on rank {receive.rank} takes "
                "this message as the gradient of another output. Messages count from 1 on a link."
            )
            receive.data = _gradient_of(roots, receive.rank)
            send.data = _gradient_of(list(leaves), receive.rank) if leaves else "an activation"
            send.data += " on another channel" * (send.data == receive.data)
    return vouched


def count_unvouched(meetings: Sequence[Sequence[Message]], vouched: set[Message]) -> int:
    """The messages that could have changed places with another of their size, unnoticed."""
    return sum(
        1
        for first, *others in meetings
        if first.payload and not first.payload.kind and not is_header(first.payload)
        if first not in vouched and not all(end.label or end.action for end in (first, *others))
    )


def _is_output(send: Message, outputs: set[Message], carried: Mapping[Message, object]) -> bool:
    return send in outputs and send not in carried


def _other_end(message: Message) -> Message | None:
    return next((end for end in message.partners if end is not message and end.payload), None)


def _gradient_of(messages: Sequence[Message], sender: int) -> str:
    if not messages:
        return "a gradient"
    first = min(messages, key=lambda message: message.row)
    source = sender if first.sends else first.peer
    return f"the gradient of rank {source}'s message {first.number + 1}"
