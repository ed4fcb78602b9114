"""What a release offers to programs: names, parameters, flags and JSON fields.

`python -m tests.released.surface > tests/released/COMMIT.json` pins it at a release.
"""

import inspect
import json
from dataclasses import fields, is_dataclass
from importlib import import_module
from typing import get_args, get_origin, get_type_hints

from pipeproof.cli.main import build_app
from pipeproof.render.schema import FORMATS, schema_of

PUBLIC = ("api", "model", "passes", "record", "strategies", "task", "paddle_export")
# The first manual taught these.
TAUGHT = (
    "commands.check:check",
    "core.settings:Settings",
    "check.listed:check_listed",
    "run.engine.pool:open_pool",
    "run.engine.workload:Workload",
)


def named(reference):
    module, _, name = reference.partition(":")
    return getattr(import_module(f"pipeproof.{module}"), name)


def public_names():
    for module in PUBLIC:
        loaded = import_module(f"pipeproof.{module}")
        own = [
            name
            for name, value in vars(loaded).items()
            if not name.startswith("_") and getattr(value, "__module__", "") == loaded.__name__
        ]
        yield from (f"{module}:{name}" for name in sorted({*getattr(loaded, "__all__", ()), *own}))
    yield from TAUGHT


def parameters_of(function):
    """Those that may be given by position, in order, and each one's default if it is plain."""
    positional, defaults = [], {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind == parameter.VAR_KEYWORD:
            hint = get_type_hints(function).get(name)
            keys = get_type_hints(get_args(hint)[0]) if get_origin(hint) else ()
            defaults |= dict.fromkeys(keys, "optional")
            continue
        if parameter.kind != parameter.KEYWORD_ONLY:
            positional.append("*" if parameter.kind == parameter.VAR_POSITIONAL else name)
        if parameter.kind != parameter.VAR_POSITIONAL:
            defaults[name] = _default(parameter.default)
    return {"positional": positional, "defaults": defaults}


def _default(value):
    if value is inspect.Parameter.empty:
        return "required"
    return repr(value) if isinstance(value, bool | int | float | str) else "optional"


def shape_of(value):
    shape = {}
    if inspect.isfunction(value) or is_dataclass(value):
        shape = parameters_of(value)
    if inspect.isclass(value):
        own = {name for name in vars(value) if not name.startswith("_")}
        shape["members"] = sorted(own | {f.name for f in (fields(value) if shape else ())})
    return shape


def flags():
    return {
        name: sorted(
            flag
            for parameter in command.params
            for flag in (*parameter.opts, *parameter.secondary_opts)
            if flag.startswith("-")
        )
        for name, command in build_app([]).commands.items()
    }


def json_fields(name):
    """Paths from the root, so that the types may be renamed."""
    schema = schema_of(name)

    def paths(node, path, within):
        if reference := node.get("$ref"):
            if reference not in within:
                target = schema["$defs"][reference.rpartition("/")[2]]
                yield from paths(target, path, {*within, reference})
            return
        for key, child in node.get("properties", {}).items():
            yield f"{path}{key}"
            yield from paths(child, f"{path}{key}.", within)
        inner = [node.get("items"), node.get("additionalProperties"), *node.get("anyOf", ())]
        for child in inner:
            if isinstance(child, dict):
                yield from paths(child, path, within)

    return sorted(set(paths(schema, "", set())))


def _text(surface):
    sections = (
        f' "{title}": {{\n'
        + ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in section.items())
        + "\n }"
        for title, section in surface.items()
    )
    return "{\n" + ",\n".join(sections) + "\n}"


if __name__ == "__main__":
    names = {reference: shape_of(named(reference)) for reference in public_names()}
    print(_text({"names": names, "flags": flags(), "json": {f: json_fields(f) for f in FORMATS}}))
