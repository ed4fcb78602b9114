"""Random scripts, and what NCCL and gloo would make of them, acted out apart from the lowering.

Hosts run their scripts and put tasks in queues. Nothing that can happen stops anything else from
happening, so running until nothing moves finds every hang; and holding one task back finds all
that can overtake it.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import combinations

from tests.hosts import recorded

WORLD, SECOND, GLOO = range(3)
BUFFERS = 4  # the even ones are on the GPU


def random_scripts(random):
    """Calls that match in one global order, then lightly disturbed."""
    ranks = random.choice([2, 2, 3, 4])
    scripts = [[] for _ in range(ranks)]

    def buffer(group):
        if random.random() < 0.7:
            return "gpu" if group != GLOO else "cpu"  # one that nothing else uses
        return random.randrange(0, BUFFERS, 2) + (group == GLOO)

    def add(rank, kind, group, parts):
        stream, name = int(random.random() < 0.2), len(scripts[rank])
        scripts[rank].append((kind, stream, group, parts, name))
        if kind not in ("reduce", "barrier") and random.random() < 0.75:
            scripts[rank].append(("wait", stream ^ (random.random() < 0.1), name))

    for _ in range(random.randint(1, 5)):
        group = random.choice([WORLD, WORLD, WORLD, SECOND, GLOO])
        kind = random.choice(["lone", "lone", "batch", "batch", "reduce", "async", "barrier"])
        parts = defaultdict(list)
        for _ in range({"lone": 1, "batch": random.randint(1, 5)}.get(kind, 0)):
            source, target = random.sample(range(ranks), 2)
            parts[source].append((True, target, buffer(group)))
            parts[target].append((False, source, buffer(group)))
        for rank in list(parts) or range(ranks):
            own = parts.get(rank) or [(None, None, buffer(group))]
            cut = random.randrange(len(own)) if random.random() < 0.3 else 0
            for piece in filter(None, (own[:cut], own[cut:])):
                add(rank, kind, group, piece)
        rank, stream = random.randrange(ranks), int(random.random() < 0.2)
        extra = random.choice(["read", "write", "item", "synchronize", "wait_stream"])
        scripts[rank].append((extra, stream, random.randrange(BUFFERS)))
    for script in scripts:
        script.insert(0, ("group", 0))
        for _ in range(random.choice([0, 0, 1, 2]) * (len(script) > 1)):
            at = random.randrange(len(script) - 1)
            one, other = script[at : at + 2]
            needs_first = (one[0] == "group" and other[2:3] == (GLOO,)) or (
                other[0] == "wait" and one[-1] == other[-1] and len(one) == 5
            )
            if not needs_first:
                script[at : at + 2] = other, one
    return scripts


def calls_of(scripts, eager):
    def step(host):
        buffers, handles = [host.tensor(gpu=n % 2 == 0) for n in range(BUFFERS)], {}
        host.new_group()

        def tensor(name):
            return host.tensor(gpu=name == "gpu") if isinstance(name, str) else buffers[name]

        for kind, stream, *rest in scripts[host.rank]:
            host.stream = stream
            if len(rest) == 3:
                group, parts, name = rest
                parts = [(sends, peer, tensor(buffer)) for sends, peer, buffer in parts]
            if kind == "group":
                host.new_group(backend="gloo")
            elif kind == "lone":
                call = host.isend if parts[0][0] else host.irecv
                handles[name] = call(*parts[0][1:], group=group)
            elif kind == "batch":
                handles[name] = host.batch(*parts, group=group)
            elif kind == "barrier":
                host.collective(kind=kind, group=group)
            elif kind in ("reduce", "async"):
                handles[name] = host.collective(parts[0][2], group=group, async_op=kind == "async")
            elif kind == "wait":
                host.wait(handles[rest[0]])
            elif kind in ("read", "write"):
                host.compute(**{f"{kind}s": [buffers[rest[0]]]})
            elif kind == "item":
                host.item()
            elif kind == "synchronize":
                host.synchronize()
            else:
                host.wait_stream(1 - host.stream)

    return recorded(step, len(scripts), eager=eager)


@dataclass(eq=False)
class Task:
    name: tuple
    needs: list  # tasks that must be done before it starts
    ends: list = field(default_factory=list)  # (sends, channel, number)
    meeting: tuple | None = None
    started: bool = False
    done: bool = False


class World:
    def __init__(self, scripts, eager, first_step, held=None):
        self.eager, self.first_step, self.held = eager, first_step, held
        self.ranks, self.tasks, self.touches = len(scripts), [], []
        self.counts, self.posted, self.met = Counter(), {}, defaultdict(dict)
        self.hosts = [self._host(rank, script) for rank, script in enumerate(scripts)]

    def run(self):
        """Whether everything ends."""
        blocked = dict.fromkeys(self.hosts, ())
        moved = True
        while moved:
            moved = False
            for host, tasks in list(blocked.items()):
                if all(task.done for task in tasks):
                    blocked[host], moved = next(host, None), True
                    if blocked[host] is None:
                        del blocked[host]
            for task in self.tasks:
                if not task.started and all(need.done for need in task.needs):
                    task.started = moved = True
                if task.started and not task.done and self._can_end(task):
                    task.done = moved = True
        return not blocked and all(task.done for task in self.tasks)

    def _can_end(self, task):
        if task.meeting:
            key, size = task.meeting
            fellows = self.met[key].values()
            all_there = len(fellows) == size and all(fellow.started for fellow in fellows)
            return all_there and not (self.held and task.name == self.held[0])
        for sends, *message in task.ends:
            if self.held and (task.name == self.held[0] or tuple(message) == self.held[1]):
                return False
            other = self.posted.get((not sends, *message))
            if not (other and other.started) and not (sends and self.held):  # then all is buffered
                return False
        return not (self.held and task.name == self.held[0])

    def _task(self, name, needs=()):
        self.tasks.append(task := Task(name, list(needs)))
        return task

    def _number(self, *key):
        self.counts[key] += 1
        return self.counts[key]

    def _transfer(self, rank, name, comm, parts, needs=()):
        task = self._task(name, needs)
        for sends, peer, *_ in parts:
            channel = (comm, *((rank, peer) if sends else (peer, rank)))
            task.ends.append(end := (sends, channel, self._number(sends, channel)))
            self.posted[end] = task
        return task

    def _meet(self, rank, name, comm, size, needs=()):
        task, key = self._task(name, needs), (comm, self._number(comm, rank))
        task.meeting, self.met[key][rank] = (key, size), task
        return task

    def _host(self, rank, script):
        """Yields the tasks that the host waits for."""
        queue, on_device, handles = defaultdict(list), {0, 1}, {}
        for _ in range(2 * self.eager):
            yield [self._meet(rank, None, "groups", self.ranks)]
        for at, (kind, stream, *rest) in enumerate(script):
            name = rank, at
            if kind == "group":
                yield [self._meet(rank, None, "gloo group", self.ranks)]
            elif kind in ("read", "write"):
                task = self._task(name, queue[stream] if rest[0] % 2 == 0 else [])
                self.touches.append((rank, rest[0], kind == "write", task, None))
                if rest[0] % 2:
                    yield [task]
                else:
                    queue[stream] = [task]
            elif kind in ("item", "synchronize"):
                yield [t for s in ([stream] if kind == "item" else on_device) for t in queue[s]]
            elif kind == "wait_stream":
                queue[stream] = queue[stream] + queue[1 - stream]
            elif kind == "wait":
                group, tasks = handles[rest[0]]
                if group == GLOO:
                    yield tasks
                else:
                    queue[stream] = queue[stream] + tasks
            elif rest[0] == GLOO:
                handles[rest[2]] = GLOO, (tasks := self._on_gloo(rank, name, kind, rest[1], queue))
                if kind in ("reduce", "barrier"):
                    yield tasks
            else:
                group, parts, handle = rest
                lone = kind == "lone" and not self.eager
                members = sorted({rank, parts[0][1]}) if lone else list(range(self.ranks))
                comm = (group, lone, *members)
                on_device.add(comm)
                if self.first_step:
                    yield from self._open(rank, comm, members, parts)
                needs = queue[stream] + queue[comm]
                queue[comm] = tasks = self._on_nccl(rank, name, kind, comm, members, parts, needs)
                handles[handle] = group, tasks
                if kind in ("reduce", "barrier"):
                    queue[stream] = tasks
                if kind == "barrier":
                    yield tasks

    def _open(self, rank, comm, members, parts):
        if not self.eager and self._number("made", rank, comm) == 1:
            yield [self._meet(rank, None, ("make", comm), len(members))]
        if parts[0][0] is None:
            if self._number("reduced", rank, comm) == 1:
                yield [self._meet(rank, None, ("reduce", comm), len(members))]
            return
        new = [part[:2] for part in parts if self._number("link", rank, comm, *part[:2]) == 1]
        tasks = []
        for sends, peer in new:
            across = 2 * abs(members.index(rank) - members.index(peer)) == len(members)
            link = ("link", comm, across and (not sends, peer) in new)
            tasks.append(self._transfer(rank, None, link, [(sends, peer)]))
        yield tasks

    def _on_nccl(self, rank, name, kind, comm, members, parts, needs):
        if parts[0][0] is None:
            task = self._meet(rank, name, comm, len(members), needs)
            self.touches += [(rank, parts[0][2], True, task, None)] * (kind != "barrier")
            return [task]
        units, seen = defaultdict(list), Counter()
        for part in parts:
            offset = (members.index(part[1]) - members.index(rank)) * (1 if part[0] else -1)
            units[offset % len(members), seen[part[:2]]].append(part)
            seen[part[:2]] += 1
        tasks = {}
        for (offset, k), unit in units.items():
            before = [tasks[offset, k - 1]] if k else needs
            tasks[offset, k] = task = self._transfer(rank, (*name, offset, k), comm, unit, before)
            self._touch(rank, unit, task)
        return list(tasks.values())

    def _on_gloo(self, rank, name, kind, parts, queue):
        if parts[0][0] is None:
            needs = queue["gloo"] + queue["workers"] * (kind == "barrier")
            meeting = self._meet(rank, (*name, 0), "gloo", self.ranks, needs)
            queue["gloo"] = [meeting]
            # An asynchronous one ends on a worker, which only a barrier waits for.
            task = self._task(name, [meeting]) if kind == "async" else meeting
            queue["workers"] = [*queue["workers"], task]
            self.touches += [(rank, parts[0][2], True, task, None)] * (kind != "barrier")
            return [task]
        tasks = []
        for n, part in enumerate(parts):
            tasks.append(self._transfer(rank, (*name, n), "gloo", [part], queue["gloo", *part[:2]]))
            queue["gloo", *part[:2]] = tasks[-1:]
            self._touch(rank, [part], tasks[-1])
        return tasks

    def _touch(self, rank, parts, task):
        for (sends, _, buffer), (_, *message) in zip(parts, task.ends, strict=True):
            self.touches.append((rank, buffer, not sends, task, tuple(message) if sends else None))


def outcome(scripts, eager, first_step):
    world = World(scripts, eager, first_step)
    if not world.run():
        return "deadlock"
    for one, other in combinations(world.touches, 2):
        if one[:2] != other[:2] or isinstance(one[1], str) or not (one[2] or other[2]):
            continue
        late = World(scripts, eager, first_step, held=(one[3].name, one[4]))
        late.run()
        if any(task.name == other[3].name and task.started for task in late.tasks):
            return "hazard"
    return "ok"
