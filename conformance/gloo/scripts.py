"""A script as data, a list of statements for each rank, and its Python source."""

from dataclasses import dataclass, replace
from math import prod

WORLD = "None"
TRANSFERS = ("send", "recv")
REDUCING = ("all_reduce", "reduce", "reduce_scatter", "reduce_scatter_tensor")
ROOTED = ("broadcast", "reduce", "gather", "scatter")
BARRIERS = ("barrier", "monitored_barrier")

# What stands before the keywords, from a call's first input and output, or from all of them.
_ARGUMENTS = {
    "send": "{input}",
    "recv": "{output}",
    "all_reduce": "{input}",
    "reduce": "{input}",
    "broadcast": "{either}",
    "all_gather": "{outputs}, {input}",
    "all_gather_into_tensor": "{output}, {input}",
    "gather": "{input}, {outputs}",
    "scatter": "{output}, {inputs}",
    "reduce_scatter": "{output}, {inputs}",
    "reduce_scatter_tensor": "{output}, {input}",
    "all_to_all": "{outputs}, {inputs}",
    "all_to_all_single": "{output}, {input}",
    "barrier": "",
    "monitored_barrier": "",
}
COLLECTIVES = tuple(kind for kind in _ARGUMENTS if kind not in TRANSFERS)


@dataclass(frozen=True)
class View:
    """Part of a rank's one tensor of this type, which is named after the type."""

    dtype: str
    start: int
    shape: tuple[int, ...]
    step: int = 1
    transposed: bool = False

    @property
    def size(self):
        return prod(self.shape)

    @property
    def cells(self):
        """In the order of `flatten`."""
        order = range(self.size)
        if self.transposed:
            rows, columns = self.shape
            order = [column * rows + row for row in range(rows) for column in range(columns)]
        return [(self.dtype, self.start + self.step * index) for index in order]

    def __str__(self):
        step = f":{self.step}" * (self.step > 1)
        flat = f"{self.dtype}[{self.start}:{self.start + self.size * self.step}{step}]"
        if self.transposed:
            return f"{flat}.view{self.shape[::-1]}.t()"
        return flat if len(self.shape) == 1 else f"{flat}.view{self.shape}"


@dataclass(frozen=True)
class Fill:
    view: View
    first: int

    @property
    def values(self):
        return [1 + (self.first + index) % 97 for index in range(self.view.size)]


@dataclass(frozen=True)
class Read:
    view: View


@dataclass(frozen=True)
class Call:
    """One rank's end of a transfer or collective. All ends have the same `exchange`."""

    kind: str
    exchange: int
    group: str
    inputs: tuple[View, ...] = ()
    outputs: tuple[View, ...] = ()
    peer: int | None = None  # or the root; None for a receive from any rank
    tag: int = 0
    reduction: str = "SUM"
    blocks: bool = True

    @property
    def views(self):
        return tuple(dict.fromkeys((*self.inputs, *self.outputs)))

    @property
    def handle(self):
        return f"work{self.exchange}"


@dataclass(frozen=True)
class Batch:
    calls: tuple[Call, ...]


@dataclass(frozen=True)
class Wait:
    handle: str
    form: str = "{}.wait()"


@dataclass(frozen=True)
class NewGroup:
    name: str
    members: tuple[int, ...]


@dataclass(frozen=True)
class Script:
    ranks: tuple[tuple[object, ...], ...]
    labelled: bool  # else no two exchanges have one size, so that one cannot pass for another
    changes: tuple[str, ...] = ()  # the perturbations that it has had

    def members(self, rank, group):
        made = (s.members for s in self.ranks[rank] if isinstance(s, NewGroup) and s.name == group)
        return next(made, tuple(range(len(self.ranks))))

    @property
    def source(self):
        lines = ["import torch", "import torch.distributed as dist"]
        lines += ["from pipeproof.record import label"] * self.labelled
        lines += ["", 'dist.init_process_group("gloo")', "rank = dist.get_rank()"]
        for rank, statements in enumerate(self.ranks):
            body = [*_tensors(statements), *(_line(s, self.labelled) for s in statements)]
            lines += [f"if rank == {rank}:", *(f"    {line}" for line in body or ["pass"])]
        return "\n".join([*lines, "dist.destroy_process_group()", ""])


def with_everything_shown(script):
    """At its end each rank waits for what it has not waited for, and reads all that it has used."""

    def completed(statements):
        kept = [s for s in statements if not (isinstance(s, Wait) and s.form.startswith("del"))]
        calls = [call for statement in kept for call in calls_in(statement)]
        waited = {statement.handle for statement in kept if isinstance(statement, Wait)}
        waits = [Wait(c.handle) for c in calls if not (c.blocks or c.handle in waited)]
        spoiled = {cell for c in calls if c.kind == "reduce" for cell in c.inputs[0].cells}
        views = dict.fromkeys(view for statement in kept for view in views_in(statement))
        return (*kept, *waits, *(Read(view) for view in views if spoiled.isdisjoint(view.cells)))

    return replace(script, ranks=tuple(map(completed, script.ranks)))


def calls_in(statement):
    if isinstance(statement, Batch):
        return statement.calls
    return (statement,) if isinstance(statement, Call) else ()


def views_in(statement):
    if isinstance(statement, Fill | Read):
        return (statement.view,)
    return tuple(view for call in calls_in(statement) for view in call.views)


def _tensors(statements):
    sizes = {}
    for view in (view for statement in statements for view in views_in(statement)):
        sizes[view.dtype] = max(sizes.get(view.dtype, 0), view.start + view.size * view.step)
    return [f"{dtype} = torch.zeros({size}, dtype=torch.{dtype})" for dtype, size in sizes.items()]


def _line(statement, labelled):
    match statement:
        case Fill(view):
            return f"{view}.copy_(torch.tensor({statement.values}).view({view.shape}))"
        case Read(view):
            return f"print(*{view}.flatten().tolist())"
        case Wait(handle, form):
            return form.format(handle)
        case NewGroup(name, members):
            return f"{name} = dist.new_group({list(members)})"
        case Batch(calls):
            handles = ", ".join(call.handle for call in calls)
            parts = ", ".join(
                f"dist.P2POp(dist.i{call.kind}, {_tensor(call, call.views[0], labelled)}, "
                f"{call.peer}, {call.group}, {call.tag})"
                for call in calls
            )
            return f"[{handles}] = dist.batch_isend_irecv([{parts}])"
    return _call(statement, labelled)


def _tensor(call, view, labelled):
    return f'label({view}, "exchange {call.exchange}")' if labelled else str(view)


def _call(call, labelled):
    named = {}
    for side, views in (("input", call.inputs), ("output", call.outputs)):
        tensors = [_tensor(call, view, labelled) for view in views]
        named[side] = next(iter(tensors), None)
        named[f"{side}s"] = f"[{', '.join(tensors)}]" if tensors else None
    arguments = [_ARGUMENTS[call.kind].format(**named, either=named["input"] or named["output"])]
    if call.peer is not None:
        arguments.append(f"{'dst' if call.kind in ('send', 'reduce', 'gather') else 'src'}=")
        arguments[-1] += str(call.peer)
    arguments += [f"op=dist.ReduceOp.{call.reduction}"] * (call.kind in REDUCING)
    arguments += [f"group={call.group}"] * (call.group != WORLD)
    arguments += [f"tag={call.tag}"] * bool(call.tag)
    is_transfer = call.kind in TRANSFERS
    arguments += ["async_op=True"] * (not call.blocks and not is_transfer)
    name = f"i{call.kind}" if is_transfer and not call.blocks else call.kind
    text = f"dist.{name}({', '.join(filter(None, arguments))})"
    return text if call.blocks else f"{call.handle} = {text}"
