"""Turns JSON into a dataclass, and refuses by name whatever does not fit its annotations."""

import contextlib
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
_LENIENT: tuple[object, ...] = (str, list, Sequence)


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
        return _convert_list(value, args[0] if args else Any, path)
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
    # `--set` cannot know the setting's type, so `rack=7` arrives as a number.
    if kind is str and type(value) in (int, bool):
        return json.dumps(value)
    if kind is str and type(value) is float:
        # 1.10 has already become 1.1, so it would be the wrong text.
        key = _settable(path)
        advice = f"quote it, as in --set '{key}=\"1.10\"'" if key else "put it in double quotes"
        raise PolicyError(f"{path}: {value} is a number, and text is needed; {advice}")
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


def _convert_list(value: object, kind: Any, path: str) -> list[Any]:
    if isinstance(value, list):
        return [convert(item, kind, f"{path}[{i}]") for i, item in enumerate(value)]
    if isinstance(value, int | float):
        return [convert(value, kind, path)]
    if not isinstance(value, str):
        raise _mistyped(value, "a list", path)
    # What a shell leaves of a JSON list that was not quoted.
    if value.lstrip().startswith("["):
        advice = "give a list, or leave out the brackets"
        if key := _settable(path):
            advice = f"""write --set {key}=a,b or --set '{key}=["a","b"]'"""
        raise PolicyError(f"{path}: this is text that begins with `[`, and not a list; {advice}")
    items = filter(None, map(str.strip, value.split(",")))
    return [_convert_item(item, kind, f"{path}[{i}]") for i, item in enumerate(items)]


def _convert_item(text: str, kind: Any, path: str) -> Any:
    """An item of a list that was given as text. It stays text unless `kind` refuses that."""
    try:
        return convert(text, kind, path)
    except PolicyError:
        with contextlib.suppress(ValueError):
            # NaN and Infinity are not JSON, so they stay text.
            value = json.loads(text, parse_constant=str)
            if isinstance(value, int | float):
                return convert(value, kind, path)
        raise


def _settable(path: str) -> str | None:
    """The key, if `path` is a whole setting, which is all that `--set` can give."""
    key = path.removeprefix("settings.")
    return key if key.isidentifier() else None


def _convert_union(value: object, kinds: Sequence[Any], path: str) -> Any:
    if value is None and types.NoneType in kinds:
        return None
    if type(value) in _SCALARS and type(value) in kinds:
        return value
    refusals = []
    # A string or a list takes nearly anything, so a closer fit goes first.
    for kind in sorted(kinds, key=lambda it: (typing.get_origin(it) or it) in _LENIENT):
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
