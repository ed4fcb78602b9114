"""Any result as one JSON object."""

import json

import msgspec


def to_json(result: object) -> str:
    return json.dumps(msgspec.to_builtins(result))
