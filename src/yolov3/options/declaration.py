"""How an option is declared, and how its values are checked.

An option is an `Annotated` type that holds an `Option`. It is either a parameter's annotation, or a member of a
TypedDict that a function takes as `**options: Unpack[Group]`. Type checkers read the same declaration.
"""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce, wraps
from operator import or_
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, ParamSpec, TypeVar, Union, Unpack, get_args, get_origin, get_type_hints

import msgspec

from yolov3.errors import Yolov3Error, check_choice

Group = TypeVar("Group")
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
BOOL_WORDS = dict.fromkeys(["true", "yes", "on", "1"], True) | dict.fromkeys(["false", "no", "off", "0"], False)
TYPE_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


@dataclass(frozen=True)
class Option:
    help: str
    default: Any = None
    metavar: str | None = None
    has_flag: bool = True  # on the command line
    has_off_flag: bool = False  # --no-NAME, for a switch that a model file may turn on
    is_repeatable: bool = False  # its flag may be given several times, and `parse` gets the list
    parse: Callable[[Any], Any] | None = None  # checks and converts a value that its type alone cannot describe


def between(low: float, high: float) -> msgspec.Meta:
    """The range of a number, as in `Annotated[float, between(0, 1)]`."""
    return msgspec.Meta(ge=low, le=high)


def at_least(low: float) -> msgspec.Meta:
    return msgspec.Meta(ge=low)


def option_of(annotation: Any) -> Option | None:
    return next((item for item in getattr(annotation, "__metadata__", ()) if isinstance(item, Option)), None)


@cache
def members(group: type) -> dict[str, Any]:
    """The annotation of each option in a group."""
    return get_type_hints(group, include_extras=True)


def _defaults(group: type) -> dict[str, Any]:
    return {name: option.default for name, annotation in members(group).items() if (option := option_of(annotation))}


def select(group: type[Group], options: Mapping[str, Any]) -> Group:
    """Every option of `group`, with its value in `options` or else its default."""
    values: Any = {name: options.get(name, default) for name, default in _defaults(group).items()}
    return values


def only(group: type[Group], options: Mapping[str, Any]) -> Group:
    """Those of `options` that belong to `group`."""
    names = _defaults(group)
    values: Any = {name: value for name, value in options.items() if name in names}
    return values


def validate(declared: Mapping[str, Any], given: Mapping[str, Any], from_text: bool = False) -> dict[str, Any]:
    """`given`, checked against the annotations in `declared`. None means that an option was left out.

    With `from_text`, values may be written as they are in a file or a URL, such as "0.5" or "true".
    """
    for name in given:
        check_choice("option", name, declared)
    return {name: _value(name, value, declared[name], from_text) for name, value in given.items() if value is not None}


def checked(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Check the options of each call, and spell them out in the signature that `help()` and editors show."""
    signature = spelled_out(function)
    parameters = signature.parameters
    positional = [name for name, parameter in parameters.items() if parameter.kind is not parameter.KEYWORD_ONLY]
    keyword_names = [name for name in parameters if name != "self"]
    declared = {name: parameter.annotation for name, parameter in parameters.items() if option_of(parameter.annotation)}

    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Result:
        for name in keywords:
            check_choice("keyword", name, keyword_names)
        validate(declared, {name: value for name, value in zip(positional, args) if name in declared})
        options = {name: keywords.pop(name) for name in declared if name in keywords}
        return function(*args, **keywords, **validate(declared, options))

    call.__signature__ = signature  # type: ignore[attr-defined]
    return call


def spelled_out(function: Callable[..., Any]) -> inspect.Signature:
    """The signature of `function`, with a keyword for each option of the group that it unpacks."""
    signature = inspect.signature(function)
    parameters = []
    for parameter in signature.parameters.values():
        if get_origin(parameter.annotation) is not Unpack:
            parameters.append(parameter)
            continue
        [group] = get_args(parameter.annotation)
        for name, annotation in members(group).items():
            default = _defaults(group)[name]
            parameters.append(inspect.Parameter(name, parameter.KEYWORD_ONLY, default=default, annotation=annotation))
    return signature.replace(parameters=parameters)


def alternatives(annotation: Any) -> list[Any]:
    """The types that an option may have, each with its range if it has one. A path counts as text."""
    kind, *metadata = get_args(annotation) if get_origin(annotation) is Annotated else [annotation]
    if get_origin(kind) in (Union, UnionType):
        return [alternative for member in get_args(kind) for alternative in alternatives(member)]
    if kind is NoneType or get_origin(kind) is os.PathLike:
        return []
    ranges = [item for item in metadata if isinstance(item, msgspec.Meta)]
    return [Annotated[kind, ranges[0]] if ranges else kind]


@cache
def value_type(annotation: Any) -> Any:
    """The type that msgspec checks a value against."""
    return reduce(or_, alternatives(annotation))


def _value(name: str, value: Any, annotation: Any, from_text: bool) -> Any:
    if (option := option_of(annotation)) and option.parse:
        return option.parse(_builtin(value))
    kind = value_type(annotation)
    try:
        plain = _builtin(value)
        return msgspec.convert(_spelled(plain, annotation) if from_text else plain, kind, strict=not from_text)
    except msgspec.ValidationError:
        if get_origin(kind) is Literal:
            check_choice(name, str(value), get_args(kind))
        expected = " or ".join(map(_described, alternatives(annotation)))
        raise Yolov3Error(f"{name} must be {expected}, not {repr(value)[:80]}") from None


def _spelled(value: Any, annotation: Any) -> Any:
    """Text as people write it, such as "Yes" or ".5", where msgspec takes only what JSON allows."""
    kinds = alternatives(annotation)
    if str in kinds:
        return value
    if isinstance(value, list):
        return [_spelled(item, annotation) for item in value]
    if not isinstance(value, str):
        return value
    if bool in kinds and value.lower() in BOOL_WORDS:
        return BOOL_WORDS[value.lower()]
    try:
        return float(value)
    except ValueError:
        return value


def _builtin(value: Any) -> Any:
    """Paths, NumPy values and collections, as the plain Python values that they stand for."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        return [_builtin(item) for item in value]
    return value


def _described(kind: Any) -> str:
    if get_origin(kind) is Annotated:
        number, limits = get_args(kind)
        if limits.le is None:
            return f"{TYPE_WORDS[number]} of at least {limits.ge:,}"
        return f"{TYPE_WORDS[number]} from {limits.ge:,} to {limits.le:,}"
    if get_origin(kind) is tuple:
        return f"a pair, each {_described(get_args(kind)[0])}"
    if get_origin(kind) is Sequence:
        return "a list"
    if get_origin(kind) is Mapping:
        return "a mapping"
    return TYPE_WORDS.get(kind) or " or ".join(map(str, get_args(kind)))
