"""An option is declared once, as a dataclass field. The command line, the Python API and the manifest all read that."""

import contextlib
import dataclasses
import difflib
import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

from fs_spark.utils.errors import UserError, truncate_text

# Parses a command-line argument or a Python value. The message of its ValueError describes the expected value.
# If it accepts other Python types than it returns, its parameter's annotation gives the keyword's type in the stub.
Parser = Callable[[Any], Any]


def option(default: Any, help_text: str, parse: Parser, metavar: str | None = None, **traits: bool) -> Any:
    """Declare an option. Its traits are `repeats`, `is_path`, and `is_operational`: it does not change the result."""
    metadata = {"help": help_text, "parse": parse, "metavar": metavar, "repeats": False, **traits}
    return dataclasses.field(default=default, metadata=metadata)


def reuse_option(group: type["Options"], name: str) -> Any:
    field = group.__dataclass_fields__[name]
    return dataclasses.field(default=field.default, metadata=field.metadata)


def format_flag(name: str, value: object = None) -> str:
    """Return the command-line flag that sets option `name` to `value`."""
    name = f"no_{name}" if value is False else name
    return f"-{name}" if len(name) == 1 else "--" + name.replace("_", "-")


def format_arguments(name: str, value: Any) -> list[str]:
    """Return the command-line arguments that set option `name` to `value`, which is parsed or from a manifest."""
    flag = format_flag(name, value)
    if isinstance(value, bool):
        return [flag]
    items = value if isinstance(value, list | tuple) else [value]
    texts = ["=".join(map(str, item)) if isinstance(item, list | tuple) else str(item) for item in items]
    if name == "against":
        return [flag, *texts]
    if name not in ("where", "require"):  # A condition can contain a comma, so each needs its own flag.
        texts = [("-" if name.endswith("grams") else ",").join(texts)]
    # argparse would read a separate value that starts with a hyphen as an option.
    return [word for text in texts for word in ([f"{flag}={text}"] if text.startswith("-") else [flag, text])]


@dataclasses.dataclass(frozen=True)
class Options:
    title: ClassVar[str]

    @classmethod
    def parse(cls, arguments: Mapping[str, Any]) -> Self:
        """Parse this group's options from `arguments`. None means the default."""
        values = {}
        for field in dataclasses.fields(cls):
            if (value := arguments.get(field.name)) is not None:
                try:
                    values[field.name] = field.metadata["parse"](value)
                except ValueError as expected:
                    is_string_list = isinstance(value, list) and all(isinstance(item, str) for item in value)
                    value_text = truncate_text(repr(",".join(value) if is_string_list else value))
                    raise UserError(f"{format_flag(field.name)} needs {expected}, not {value_text}.") from None
        return cls(**values)

    @classmethod
    def list_names(cls, trait: str | None = None) -> list[str]:
        return [field.name for field in dataclasses.fields(cls) if trait is None or field.metadata.get(trait)]

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    def get_non_defaults(self) -> dict[str, Any]:
        fields = self.__dataclass_fields__
        return {name: value for name, value in vars(self).items() if value != fields[name].default}


def describe_option(field: dataclasses.Field[Any], job_defaults: Mapping[str, Any]) -> str:
    """Return the option's help text with its default, which `job_defaults` may override."""
    help_text: str = field.metadata["help"]
    default = job_defaults.get(field.name, field.default)
    if default is None or default is False or default == ():
        return help_text
    if default is True:
        default = "on"
    elif isinstance(default, tuple):
        default = ",".join(map(str, default))
    return re.sub(r" \(default: .*", "", help_text) + f" (default: {default})"


def describe_methods(registry: Mapping[str, Any]) -> str:
    """List a registry's names for an option's help, without the specialized ones, which `methods --all` has."""
    names = [name for name, method in registry.items() if not method.is_specialized]
    return f"{', '.join(names)} and others"


def validate_option_names(names: Iterable[str], groups: Iterable[type[Options]], job: str) -> None:
    known_names = [name for group in groups for name in group.list_names()]
    for name in names:
        if name not in known_names:
            hint = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(name, known_names, 1))
            raise UserError(f"{job} has no option named {name}.{hint}")


def parse_name(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | os.PathLike) or value == "":
        raise ValueError("a name")
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def parse_bool(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("True or False")
    return value


def int_parser(minimum: int, maximum: int = 2**31 - 1) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        if not (str(value).isdecimal() and minimum <= int(value) <= maximum):
            raise ValueError(f"a whole number from {minimum} to {maximum:,}")
        return int(value)

    return parse


def float_parser(lower_bound: float = -math.inf, maximum: float = math.inf) -> Callable[[Any], float]:
    def parse(value: Any) -> float:
        with contextlib.suppress(ValueError):
            number = float(str(value))
            if math.isfinite(number) and lower_bound < number <= maximum:
                return number
        limits = {"above": lower_bound, "at most": maximum}
        bounds = [f"{relation} {limit:g}" for relation, limit in limits.items() if math.isfinite(limit)]
        raise ValueError(f"a number {' and '.join(bounds)}".strip())

    return parse


def parse_proportion(value: Any) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (number := float(str(value))) <= 1:
            return number
    raise ValueError("a number from 0 to 1")


def choice_parser(names: Collection[str]) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if (name := str(value).strip().lower()) not in names:
            raise ValueError(f"one of {', '.join(names)}")
        return name

    return parse


def list_parser(parse: Parser) -> Parser:
    """Make a parser of a list or a comma-separated string, which applies `parse` to each item."""

    def parse_list(value: Any) -> tuple[Any, ...]:
        items = value if isinstance(value, list | tuple) else [value]
        elements = [element for item in items for element in (item.split(",") if isinstance(item, str) else [item])]
        return tuple(dict.fromkeys(map(parse, elements)))

    return parse_list


def parse_pairs(value: str | Sequence[str] | Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
    """Parse NAME=VALUE strings, or a mapping whose values may be lists."""
    if isinstance(value, Mapping):
        lists = {name: items if isinstance(items, list | tuple | set) else [items] for name, items in value.items()}
        return tuple((str(name), str(item)) for name, items in lists.items() for item in items)
    strings: Sequence[Any] = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(string, str) and re.match(r"[^=]*[^=!<>]=", string) for string in strings):
        raise ValueError("NAME=VALUE")
    return tuple(string.partition("=")[::2] for string in strings)
