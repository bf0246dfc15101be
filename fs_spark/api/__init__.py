"""The Python API: one short function for each job. Its errors name keywords, where lower layers name flags."""

import contextvars
import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar, cast

from fs_spark.utils.errors import UserError
from fs_spark.utils.options import Options, parse_bool

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

is_command_line = contextvars.ContextVar("is_command_line", default=False)  # If true, errors keep their flags.

_QUOTED = r"""(?<!\w)(?:"[^"]*"|'[^']*'|`[^`]*`)"""
_SHELL_COMMAND = r"\b(?:fs-spark [a-z]+|spark-submit(?= --))(?: \S+(?<![.,;])(?!\S))*(?: \S+)?"
_FLAG = r"(?<![^\s(])(?P<flag>--[a-z][a-z-]*|-k)(?![\w=/])"
_NEXT_WORD = rf"(?: (?!--|-k\b|\()(?P<word>{_QUOTED}|\S+?(?=[.,;:)]*(?:\s|$))))?"


def translate_errors(function: F) -> F:
    """Decorate an entry point so that its errors name keywords. Each error keeps its type and traceback."""

    @functools.wraps(function)
    def call_function(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except (UserError, OSError) as error:
            if not is_command_line.get():
                if len(error.args) == 1 and isinstance(error.args[0], str):
                    error.args = (replace_flags(error.args[0], function, keywords),)
                if isinstance(error, OSError) and error.strerror:
                    error.strerror = replace_flags(error.strerror, function, keywords)
            raise

    return cast(F, call_function)


def translate_method_errors(cls: type[T]) -> type[T]:
    """Apply `translate_errors` to each public method of `cls`."""
    for name, method in list(vars(cls).items()):
        if inspect.isfunction(method) and not name.startswith("_"):
            setattr(cls, name, translate_errors(method))
    return cls


def replace_flags(message: str, function: Callable[..., Any], keywords: Mapping[str, Any]) -> str:
    """Rewrite the flags of declared options and of `function`'s parameters. Skip quoted text and shell commands."""
    declarations: dict[str, Mapping[str, Any]] = {field.name: field.metadata for field in _iter_fields(Options)}
    for name, parameter in inspect.signature(function).parameters.items():
        declarations.setdefault(name, {"parse": parse_bool if parameter.default is False else str, "metavar": None})

    def replace_flag(match: re.Match[str]) -> str:
        flag_name = (match["flag"] or "").lstrip("-").replace("-", "_")
        name = flag_name.removeprefix("no_")
        if name == "out" and name not in declarations and "path" in declarations:  # as in `Run.save`
            name = "path"
        if name not in declarations:
            return match[0]
        word, remainder = match["word"], message[match.end() :]
        suffix = f" {word}" if word else ""
        if declarations[name]["parse"] is parse_bool:
            is_type_error = "True or False" in remainder.partition(".")[0]
            return name + suffix if is_type_error else f"{name}={name == flag_name}{suffix}"
        if not (word and _is_value(word, name, declarations[name], keywords.get(name), remainder)):
            return name + suffix
        is_literal = word[0] in "'\"" or word == declarations[name]["metavar"] or re.fullmatch(r"-?[\d.]+", word)
        return f"{name}={word}" if is_literal else f'{name}="{word}"'

    return re.sub(f"{_QUOTED}|{_SHELL_COMMAND}|{_FLAG}{_NEXT_WORD}", replace_flag, message)


def _iter_fields(group: type[Options]) -> Iterator[dataclasses.Field[Any]]:
    yield from dataclasses.fields(group)
    for subclass in group.__subclasses__():
        yield from _iter_fields(subclass)


def _is_value(word: str, name: str, declaration: Mapping[str, Any], argument: Any, remainder: str) -> bool:
    """Return whether the `word` after a flag is its value, and not the next word of the sentence."""
    if not re.fullmatch("[a-z]+", word) or (isinstance(argument, str) and word == argument):
        return True
    if name == "format":  # Any Spark source is valid, so the parser cannot tell.
        return word not in ("and", "or", "is", "to", "needs", "expects", "requires")
    if not _is_accepted("q" * len(word), declaration["parse"]):  # The option has a fixed set of values.
        return _is_accepted(word, declaration["parse"])
    return declaration["metavar"] in ("COL", "TAG") and remainder[:1] in (".", ",", "")


def _is_accepted(word: str, parse: Callable[[str], Any]) -> bool:
    try:
        parse(word)
    except ValueError:
        return False
    return True
