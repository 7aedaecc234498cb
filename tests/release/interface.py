"""The commands and the library as short facts, by subject, so that "at least what was released" is a subset."""

import dataclasses
import enum
import inspect
import typing

import dpctl
from dpctl.cli.main import build_app

# The one kind of fact that may go and must not come: a new requirement breaks callers.
REQUIRES = "requires "


def broken_promises(released: dict, now: dict) -> list[str]:
    broken = [f"{subject} is gone" for subject in released if subject not in now]
    for subject in filter(now.__contains__, released):
        lost, gained = set(released[subject]) - set(now[subject]), set(now[subject]) - set(released[subject])
        broken += [f"{subject} lost: {fact}" for fact in sorted(lost) if not fact.startswith(REQUIRES)]
        broken += [f"{subject} now {fact}" for fact in sorted(gained) if fact.startswith(REQUIRES)]
    return broken


def command_facts() -> dict[str, list[str]]:
    facts, choices = {}, set()
    waiting = [("dpctl", build_app())]
    for name, command in waiting:
        waiting += [(f"{name} {word}", each) for word, each in getattr(command, "commands", {}).items()]
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        options = [each for each in command.params if each.param_type_name == "option"]
        facts[name] = [
            *(fact for number, each in enumerate(arguments, 1) for fact in _argument_facts(number, each)),
            *(fact for each in options for fact in _option_facts(each)),
            *(f"{flag} shows help" for flag in command.context_settings["help_option_names"]),
        ]
        for each in command.params:
            owner = name if each in arguments else _long_flag(each)
            choices |= {f"{owner} {choice}" for choice in getattr(each.type, "choices", ())}
    return facts | {"choices": sorted(choices)}


def _argument_facts(number: int, argument):
    yield f"argument {number}"
    if argument.nargs == -1:
        yield f"argument {number} repeats"
    if argument.required:
        yield f"{REQUIRES}argument {number}"


def _option_facts(option):
    flag = _long_flag(option)
    for spelling in (*option.opts, *option.secondary_opts):
        yield spelling if option.is_flag else f"{spelling} VALUE"
        if not spelling.startswith("--"):
            yield f"{spelling} is {flag}"
    if option.multiple:
        yield f"{flag} repeats"
    if option.required:
        yield f"{REQUIRES}{flag}"


def _long_flag(option) -> str:
    return next((flag for flag in option.opts if flag.startswith("--")), option.opts[0])


def library_facts(depth: int = 99) -> dict[str, list[str]]:
    """The exported names, and the types that they hand out, up to `depth` steps away.

    Types go by their bare names, as the modules that hold them are not public.
    """
    facts = {"__all__": sorted(dpctl.__all__)}
    waiting = [(name, getattr(dpctl, name), 0) for name in dpctl.__all__]
    for name, value, steps in waiting:
        if inspect.isclass(value):
            # A second type of the same name must not hide the first.
            facts[name] = [*facts.get(name, ()), *_class_facts(value)]
            waiting += [(f"{name}.{word}", method, steps) for word, method in _methods(value).items()]
        else:
            facts[name] = list(_function_facts(value))
        for reached in _types_handed_out(value):
            if steps < depth and all(reached is not known for _, known, _ in waiting):
                waiting.append((reached.__name__, reached, steps + 1))
    return dict(sorted(facts.items()))


def _is_ours(value) -> bool:
    return inspect.isclass(value) and value.__module__.partition(".")[0] == "dpctl"


def _types_handed_out(value) -> list[type]:
    """By a class's fields, or as a function's result."""
    annotated = typing.get_type_hints(value)
    if inspect.isclass(value):
        hints = [hint for name, hint in annotated.items() if not name.startswith("_")]
    else:
        hints = [annotated.get("return")]
    for hint in hints:
        hints += hint if isinstance(hint, list) else typing.get_args(hint)
    return [hint for hint in hints if _is_ours(hint) and not _is_generated(hint)]


def _is_generated(cls: type) -> bool:
    """DevicePlugin's gRPC handlers return wire messages, which are Kubernetes' promise and not dpctl's."""
    return any(base.__module__.startswith("betterproto") for base in cls.__mro__)


def _members(cls: type) -> dict:
    own = {name: each for base in reversed(cls.__mro__) if _is_ours(base) for name, each in vars(base).items()}
    return {name: each for name, each in own.items() if name[0] != "_" or name in ("__aenter__", "__aexit__")}


def _methods(cls: type) -> dict:
    kinds = (classmethod, staticmethod)
    members = _members(cls).items()
    return {name: getattr(cls, name) for name, each in members if inspect.isfunction(each) or isinstance(each, kinds)}


def _class_facts(cls: type):
    if issubclass(cls, enum.Enum):
        yield from (f"{name} = {member.value!r}" for name, member in cls.__members__.items())
        yield from (f"derives from {base.__name__}" for base in (str, int) if issubclass(cls, base))
        return
    attributes = _members(cls).keys() - _methods(cls).keys()
    if dataclasses.is_dataclass(cls):
        yield "is a dataclass"
        attributes |= {each.name for each in dataclasses.fields(cls)}
    elif issubclass(cls, tuple):
        yield f"is a tuple of {len(cls._fields)}"
    elif issubclass(cls, Exception):
        yield from (f"derives from {base.__name__}" for base in cls.__mro__[1:-2])
        attributes |= vars(cls("cause")).keys()
    yield from _parameter_facts(_constructor(cls))
    # Fields too, since a property may become one.
    yield from (f".{name}" for name in sorted(attributes) if not name.startswith("_"))


def _constructor(cls: type) -> list[inspect.Parameter]:
    if not dataclasses.is_dataclass(cls):
        return list(inspect.signature(cls).parameters.values())
    # dpctl's dataclasses share one __init__, whose signature tells nothing.
    return [_as_parameter(each) for each in dataclasses.fields(cls) if each.init]


def _as_parameter(field: dataclasses.Field) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY if field.kw_only else inspect.Parameter.POSITIONAL_OR_KEYWORD
    default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    return inspect.Parameter(
        field.name, kind, default=inspect.Parameter.empty if default is dataclasses.MISSING else default
    )


def _function_facts(function):
    if inspect.isasyncgenfunction(function):
        yield "is an async generator"
    else:
        yield "is async" if inspect.iscoroutinefunction(function) else "is not async"
    if not function.__name__.startswith("__"):
        yield from _parameter_facts(p for p in inspect.signature(function).parameters.values() if p.name != "self")


def _parameter_facts(parameters):
    for number, each in enumerate(parameters, 1):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"takes {each.kind.description} arguments"
            continue
        place = {each.KEYWORD_ONLY: "keyword", each.POSITIONAL_ONLY: f"position {number} only"}
        yield f"{place.get(each.kind, f'position {number}')}: {each.name}"
        yield f"{REQUIRES}{each.name}" if each.default is each.empty else f"{each.name} = {_spelled(each.default)}"


def _spelled(default) -> str:
    """Unlike repr, the same after its type has gained a field."""
    if dataclasses.is_dataclass(default):
        values = ((each, getattr(default, each.name)) for each in _constructor(type(default)))
        given = (f"{each.name}={_spelled(value)}" for each, value in values if value != each.default)
        return f"{type(default).__name__}({', '.join(given)})"
    if isinstance(default, enum.Enum):
        return f"{type(default).__name__}.{default.name}"
    return "a function" if inspect.isfunction(default) else repr(default)
