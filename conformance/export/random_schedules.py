"""Schedules that nobody would design, but whose compute order has no cycle."""

import random


def random_csv(seed, ranks):
    """Any stages on any rank, whole and split backwards mixed, and some cells overlapped."""
    chance = random.Random(seed)
    owners = [*range(ranks), *chance.choices(range(ranks), k=chance.randint(0, ranks))]
    chance.shuffle(owners)
    last, microbatches = len(owners) - 1, chance.randint(1, 4)
    needs = {}
    for m in range(microbatches):
        for stage in range(last + 1):
            needs[stage, "F", m] = [(stage - 1, "F", m)] if stage else []
        needs[last, "F", m] += [(last, "F", m - 1)] if m else []
        gradient_from = (last, "F", m)
        for stage in reversed(range(last + 1)):
            backward = (stage, chance.choice("BI"), m)
            needs[backward], gradient_from = [gradient_from], backward
            if backward[1] == "I":
                needs[stage, "W", m] = [backward]

    rows = [[] for _ in range(ranks)]
    while needs:
        ready = [action for action, inputs in needs.items() if not needs.keys() & inputs]
        cell = [chance.choice(ready)]
        rank = owners[cell[0][0]]
        if cell[0][1] == "F" and chance.random() < 0.5:
            cell += [other for other in ready if other[1] == "B" and owners[other[0]] == rank][:1]
        names = ["".join(map(str, action)) for action in cell]
        rows[rank].append(f"({';'.join(names)})OVERLAP_F_B" if len(cell) > 1 else names[0])
        for action in cell:
            del needs[action]
    return "".join(",".join(row) + "\n" for row in rows)
