"""Turns JSON into a dataclass, and refuses by name whatever does not fit its annotations."""

import dataclasses
import enum
import inspect
import json
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from ._policy import PolicyError

_SCALARS = {str: "a string", int: "a whole number", float: "a number", bool: "true or false"}


def convert(value: object, kind: Any, path: str) -> Any:
    """Returns `value` as a `kind`. `path` names it in an error."""
    origin, args = typing.get_origin(kind) or kind, typing.get_args(kind)
    if kind is Any or kind is object:
        return value
    if origin in (typing.Union, types.UnionType):
        return _convert_union(value, args, path)
    if origin is Literal:
        return _pick(value, [(choice, choice) for choice in args], path)
    if isinstance(origin, enum.EnumMeta):
        return _pick(value, [(member.value, member) for member in kind], path)
    if dataclasses.is_dataclass(kind):
        return construct(kind, value, path)
    if origin in (list, Sequence):
        if not isinstance(value, list):
            raise _mistyped(value, "a list", path)
        item_kind = args[0] if args else Any
        return [convert(item, item_kind, f"{path}[{i}]") for i, item in enumerate(value)]
    if origin in (dict, Mapping) and (not args or args[0] is str):
        if not isinstance(value, dict):
            raise _mistyped(value, "a table", path)
        item_kind = args[1] if args else Any
        return {key: convert(item, item_kind, f"{path}.{key}") for key, item in value.items()}
    if kind not in _SCALARS:
        raise PolicyError(
            f"{path}: a setting cannot be a {kind}; use str, int, float, bool, list, dict, "
            "Literal, Enum, a dataclass or a union of them"
        )
    # Compared exactly, since a bool is an int to `isinstance`.
    if type(value) is kind:
        return value
    if kind is float and type(value) is int:
        return float(value)
    raise _mistyped(value, _SCALARS[kind], path)


def construct(kind: Any, value: object, path: str) -> Any:
    """Makes an instance of a class from a table of its fields."""
    if not isinstance(value, dict):
        raise _mistyped(value, "a table", path)
    fields = fields_of(kind)
    for name in value:
        if name not in fields:
            known = " or ".join(f"`{field}`" for field in fields)
            hint = f"expected {known}" if fields else "there are no fields"
            raise PolicyError(f"{path}: unknown field `{name}`, {hint}")
    for name, (_, is_required) in fields.items():
        if is_required and name not in value:
            raise PolicyError(f"{path}: missing field `{name}`")
    return kind(**{name: convert(value[name], fields[name][0], f"{path}.{name}") for name in value})


def fields_of(kind: Any) -> dict[str, tuple[Any, bool]]:
    """Each setting's type, and whether it is required."""
    if "__dataclass_fields__" not in vars(kind) and inspect.get_annotations(kind):
        raise PolicyError(f"put @dataclass on {kind.__name__}, so that its fields are settings")
    if not dataclasses.is_dataclass(kind):
        return {}
    hints, missing = typing.get_type_hints(kind), dataclasses.MISSING
    return {
        field.name: (hints[field.name], field.default is field.default_factory is missing)
        for field in dataclasses.fields(kind)
        if field.init
    }


def _convert_union(value: object, kinds: Sequence[Any], path: str) -> Any:
    if value is None and types.NoneType in kinds:
        return None
    refusals = []
    for kind in kinds:
        if kind is not types.NoneType:
            try:
                return convert(value, kind, path)
            except PolicyError as refusal:
                refusals.append(str(refusal))
    raise PolicyError("; or ".join(refusals))


def _pick(value: object, choices: Sequence[tuple[object, object]], path: str) -> object:
    for written, meant in choices:
        if type(written) is type(value) and written == value:
            return meant
    raise _mistyped(value, " or ".join(json.dumps(written) for written, _ in choices), path)


def _mistyped(value: object, expected: str, path: str) -> PolicyError:
    return PolicyError(f"{path}: expected {expected}, found {json.dumps(value)}")
