"""The catalogue as text."""

import textwrap
from collections.abc import Iterable, Sequence

from pipeproof.commands.list import Catalogue, ListedFramework, ListedModel

_WIDTH = 100


def catalogue_text(catalogue: Catalogue) -> str:
    sections = {
        "Models": [(model.name, [model.about, _facts(model)]) for model in catalogue.models],
        "Machines (--machine)": [
            (machine.name, [machine.stands_for + " (the default)" * machine.default])
            for machine in catalogue.machines
        ],
        "Comms styles (--comms)": [(style.name, [style.placement]) for style in catalogue.comms],
        "Frameworks": [
            (framework.name, [", ".join(framework.subjects), _presence(framework)])
            for framework in catalogue.frameworks
        ],
    }
    margin = max(len(name) for entries in sections.values() for name, _ in entries) + 4
    blocks = [[heading, *_lines(entries, margin)] for heading, entries in sections.items()]
    blocks.append(["Dependency passes (repair --rules)", "  " + ", ".join(catalogue.rules)])
    return "\n\n".join(map("\n".join, blocks))


def _lines(entries: Iterable[tuple[str, Sequence[str]]], margin: int) -> list[str]:
    lines = []
    for name, paragraphs in entries:
        wrapped = [line for text in paragraphs for line in textwrap.wrap(text, _WIDTH - margin)]
        lines += [f"  {'' if n else name}".ljust(margin) + line for n, line in enumerate(wrapped)]
    return lines


def _facts(model: ListedModel) -> str:
    facts = [f"chunks: {model.chunks or 'any'}", f"comms: {model.default_comms}"]
    return "; ".join(facts + [f"needs {needs}" for needs in model.needs])


def _presence(framework: ListedFramework) -> str:
    if framework.installed:
        return f"installed: {framework.installed}"
    return f"not installed: {framework.install}"
