"""Attributes and instances of plain classes, dataclasses and named tuples."""

import dataclasses
import inspect
import logging
from abc import ABCMeta
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from enum import Enum
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

from pipeproof.sources.lift import calls
from pipeproof.sources.lift.code import is_named_tuple, type_of
from pipeproof.sources.lift.paths import Run
from pipeproof.sources.lift.scopes import Stream
from pipeproof.sources.lift.stand_ins.wire import nothing
from pipeproof.sources.lift.values import (
    UNBOUND,
    Bound,
    Frozen,
    Live,
    Ref,
    Value,
    bound_part,
    is_bound,
)

_ABSENT = object()
_HOOKS = ("__getattr__", "__getattribute__", "__setattr__", "__new__", "__del__")
_WITH_METHODS = (list, deque, dict, defaultdict, str, tuple)
_LOGGING = ("debug", "info", "warning", "error", "critical", "log")


@dataclass(frozen=True)
class Super:
    after: type
    receiver: Ref


def _in_classes(classes: Sequence[type], name: str) -> Any:
    return next((vars(cls)[name] for cls in classes if name in vars(cls)), _ABSENT)


def is_plain_class(cls: type | None) -> bool:
    """Whether its instances get and set attributes in the ordinary way."""
    if cls is SimpleNamespace or (cls is not None and is_named_tuple(cls)):
        return _in_classes(cls.__mro__, "__getattr__") is _ABSENT
    if cls is None or cls in (object, Stream) or type(cls) not in (type, ABCMeta):
        return False
    is_frozen = dataclasses.is_dataclass(cls) and vars(cls).get("__dataclass_params__") is not None
    hooks = [
        hook for hook in _HOOKS if hook != "__setattr__" or not is_frozen or _written(cls, hook)
    ]
    own = [base for base in cls.__mro__[:-1] if base.__module__ not in ("abc", "typing")]
    return all(base.__flags__ & 1 << 9 and not vars(base).keys() & hooks for base in own)


def _written(cls: type, name: str) -> bool:
    """Whether a method has source, as against one that `dataclass` made."""
    method = _in_classes(cls.__mro__, name)
    return isinstance(method, FunctionType) and not method.__code__.co_filename.startswith("<")


def special(run: Run, value: Value, name: str) -> Value | None:
    """A method such as `__iter__` that the value's class defines in Python."""
    cls = type_of(value)
    if cls is None or not is_plain_class(cls) or not _written(cls, name):
        return None
    return Bound(run.code.value_of(_in_classes(cls.__mro__, name)), value)


def attribute(
    run: Run, owner: Value, name: str, missing: Callable[[], Value] | None = None
) -> Value:
    def absent() -> Value:
        return missing() if missing else run.fail(f"AttributeError for `{name}`")

    if name.startswith("__") and not name.endswith("__"):
        run.unsupported(f"the private name `{name}` is not supported; use one underscore")
    return run.each_way(owner, lambda way: _attribute(run, way, name, absent))


def _attribute(run: Run, owner: Value, name: str, absent: Callable[[], Value]) -> Value:
    if isinstance(owner, Super):
        order = owner.receiver.cls.__mro__
        found = _in_classes(order[order.index(owner.after) + 1 :], name)
        if found is object.__init__:
            return Live(object.__init__)
        return absent() if found is _ABSENT else _from_class(run, found, owner.receiver)
    cls, real = type_of(owner), owner.thing if isinstance(owner, Live) else None
    if cls in _WITH_METHODS:
        return Bound(name, owner) if hasattr(cls, name) else absent()
    if isinstance(real, ModuleType) and name in vars(real):
        return run.code.value_of(vars(real)[name])
    if isinstance(real, logging.Logger) and name in _LOGGING:
        return Live(nothing)
    if cls is nullcontext and name in ("__enter__", "__exit__"):
        return Live(nothing)
    if isinstance(real, Enum) and name in ("name", "value") and name not in vars(type(real)):
        return run.code.value_of(getattr(real, name))
    if isinstance(real, type):
        return _of_class(run, real, name)
    if owner is None and not hasattr(None, name):
        return absent()
    if cls is None or not is_plain_class(cls):
        run.cannot(owner, f"taking `{name}` of")
    if name == "__class__":
        return Live(cls)
    found = _in_classes(cls.__mro__, name)
    if is_named_tuple(cls) and name == "_replace":
        return Bound(name, owner)
    if isinstance(found, property):
        return _from_class(run, found, owner)
    if hasattr(type(found), "__set__") and name not in getattr(cls, "_fields", ()):
        if not isinstance(found, MemberDescriptorType) or real is not None:
            run.unsupported(f"`{name}` is a descriptor, which is not supported")
        found = _ABSENT
    if real is not None:
        own = run.code.value_of(vars(real)[name]) if name in vars(real) else UNBOUND
    else:
        own = run.read(owner, name)
    return run.branch(
        is_bound(own),
        lambda: bound_part(own),
        lambda: absent() if found is _ABSENT else _from_class(run, found, owner),
    )


def _of_class(run: Run, cls: type, name: str) -> Value:
    if name in ("__name__", "__qualname__"):
        return getattr(cls, name)
    if issubclass(cls, Enum) and name in cls.__members__:
        return Live(cls[name])
    found = _in_classes(cls.__mro__, name)
    if isinstance(found, classmethod):
        return Bound(run.code.value_of(found.__func__), Live(cls))
    if isinstance(found, staticmethod):
        return run.code.value_of(found.__func__)
    if found is _ABSENT or (
        hasattr(type(found), "__get__") and not isinstance(found, FunctionType)
    ):
        run.cannot(Live(cls), f"taking `{name}` of")
    return run.code.value_of(found)


def _from_class(run: Run, found: Any, instance: Value) -> Value:
    if type(found) is property:
        return calls.call(run, run.code.value_of(found.fget), [instance], {})
    if isinstance(found, FunctionType):
        return Bound(run.code.value_of(found), instance)
    if isinstance(found, classmethod):
        return Bound(run.code.value_of(found.__func__), Live(type_of(instance)))
    if isinstance(found, staticmethod):
        return run.code.value_of(found.__func__)
    if hasattr(type(found), "__get__"):
        run.cannot(Live(found))
    return run.code.value_of(found)


def set_attribute(run: Run, owner: Value, name: str, value: Value) -> None:
    def store(owner: Value) -> None:
        cls = type_of(owner)
        if isinstance(owner, Live):
            run.changeable(owner)
        if cls is None or not is_plain_class(cls) or name.startswith("__"):
            run.cannot(owner, f"setting `{name}` of")
        if name in run.code.sealed:
            run.unsupported(f"this replaces the runtime's `{name}`, which a proof takes on trust")
        found = _in_classes(cls.__mro__, name)
        if type(found) is property:
            calls.call(run, run.code.value_of(found.fset), [owner, value], {})
        elif not isinstance(found, MemberDescriptorType) and (
            hasattr(type(found), "__set__") or not cls.__dictoffset__
        ):
            run.cannot(owner, f"setting `{name}` of")
        elif (
            cls is not SimpleNamespace
            and _in_classes(cls.__mro__[:-1], "__setattr__") is not _ABSENT
        ):
            run.fail("FrozenInstanceError")
        else:
            run.write(owner, name, value)

    run.each_way(owner, store)


def instance_of(run: Run, cls: type, args: list[Value], named: Mapping[str, Value]) -> Value:
    if not is_plain_class(cls) or (is_named_tuple(cls) and _written(cls, "__new__")):
        run.cannot(Live(cls), "calling")
    if inspect.isabstract(cls):
        run.fail("TypeError for an abstract class")
    if is_named_tuple(cls):
        given = _arguments(run, cls, args, named)
        defaults = getattr(cls, "_field_defaults")  # noqa: B009
        names = getattr(cls, "_fields")  # noqa: B009
        fields = ((n, given[n] if n in given else run.code.value_of(defaults[n])) for n in names)
        return Frozen(cls, tuple(fields))
    made = run.new(cls, {})
    if initialise := special(run, made, "__init__"):
        calls.call(run, initialise, args, named)
    elif dataclasses.is_dataclass(cls):
        _fill_dataclass(run, made, _arguments(run, cls, args, named))
    elif cls is SimpleNamespace and not args:
        made = run.new(cls, named)
    elif args or named or _in_classes(cls.__mro__, "__init__") is not object.__init__:
        run.cannot(Live(cls), "calling")
    return made


def _arguments(
    run: Run, cls: type, args: list[Value], named: Mapping[str, Value]
) -> Mapping[str, Value]:
    try:
        return inspect.signature(cls).bind(*args, **named).arguments
    except TypeError as error:
        run.fail(f"TypeError: {error}")


def _fill_dataclass(run: Run, made: Ref, given: Mapping[str, Value]) -> None:
    fields = dataclasses.fields(made.cls)
    descriptors = (_in_classes(made.cls.__mro__, field.name) for field in fields)
    if len(fields) != len(inspect.signature(made.cls).parameters) or any(
        hasattr(type(found), "__set__") and not isinstance(found, MemberDescriptorType)
        for found in descriptors
    ):
        run.unsupported("a dataclass is supported only with one plain field for each parameter")
    for field in fields:
        if field.name in given:
            value = given[field.name]
        elif field.default_factory is not dataclasses.MISSING:
            value = calls.call(run, run.code.value_of(field.default_factory), [], {})
        else:
            value = run.code.value_of(field.default)
        run.write(made, field.name, value)
    # A subclass that is not itself a dataclass may have one that nothing calls.
    if "__post_init__" in _in_classes(made.cls.__mro__, "__init__").__code__.co_names:
        finish = attribute(run, made, "__post_init__")
        calls.call(run, finish, [], {})
