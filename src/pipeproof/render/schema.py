"""JSON Schemas, derived from the very types that files are read into and results are made of."""

import json
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import msgspec

from pipeproof.core.errors import unknown_name

DIALECT = "https://json-schema.org/draft/2020-12/schema"


@dataclass(frozen=True)
class Format:
    title: str
    types: tuple[str, ...]  # as module:name, so that listing the formats imports none of them
    is_output: bool = False


def _output(command: str, *types: str) -> Format:
    return Format(f"The output of pipeproof {command} --json", types, is_output=True)


FORMATS = {
    "program": Format("A pipeproof program file", ("sources.program_schema:ProgramFile",)),
    "spec": Format("A pipeproof spec file", ("gate.spec:Spec",)),
    "baseline": Format("A pipeproof baseline", ("gate.baseline:Baseline",)),
    "check": _output("check", "check.result:CheckResult", "commands.sweep:SweepResult"),
    "prove": _output("prove", "prove.result:ProveResult"),
    "run": _output("run", "run.result:RunResult", "run.result:InjectionResult"),
    "repair": _output("repair", "repair.result:RepairResult"),
    "gate": _output("gate", "gate.result:GateResult"),
    "init": _output("init", "gate.init:InitResult"),
    "diff": _output("diff", "commands.diff:DiffResult"),
    "compare": _output("compare", "commands.compare:CompareResult"),
    "export": _output("export", "commands.export:ExportResult"),
    "list": _output("list", "commands.list:Catalogue"),
}


def schema_of(name: str) -> dict[str, Any]:
    if name not in FORMATS:
        raise unknown_name("schema", name, FORMATS)
    entry = FORMATS[name]
    roots, definitions = msgspec.json.schema_components(map(_type_named, entry.types))
    if entry.is_output:
        definitions = {key: _with_every_field(value) for key, value in definitions.items()}
    root = roots[0] if len(roots) == 1 else {"anyOf": list(roots)}
    return {"$schema": DIALECT, "title": entry.title, **root, "$defs": definitions}


def schema_text(name: str) -> str:
    return json.dumps(schema_of(name), indent=2) + "\n"


def _type_named(name: str) -> object:
    module, _, attribute = name.partition(":")
    return getattr(import_module(f"pipeproof.{module}"), attribute)


def _with_every_field(definition: dict[str, Any]) -> dict[str, Any]:
    """Output leaves no field out: one that does not apply is null. Later releases may add more."""
    if "properties" not in definition:
        return definition
    fields = {
        name: {key: value for key, value in field.items() if key != "default"}
        for name, field in definition["properties"].items()
    }
    return {**definition, "properties": fields, "required": list(fields)}
