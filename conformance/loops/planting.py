"""Puts changed code in the place of a framework's functions, in this process only."""

import inspect
import marshal
from importlib import import_module

import torch
from torch.utils._pytree import tree_map_only

UNCHANGED = marshal.dumps([])


def scaled(value, factor):
    """Mutants call this, since what they scale may be a tensor, several, or None."""
    return tree_map_only(torch.Tensor, lambda t: t * factor if t.is_floating_point() else t, value)


def plant(changed):
    """`changed` is a marshalled list of pairs: a module's name, and a function's code."""
    for name, code in marshal.loads(changed):
        found = module = import_module(name)
        module.scaled = scaled
        for part in code.co_qualname.split("."):
            found = vars(found)[part]
        function = inspect.unwrap(getattr(found, "fget", found))
        function.__code__ = code
