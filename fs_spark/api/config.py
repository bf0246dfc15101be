"""Reads a job's arguments from the TOML file of --config."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from fs_spark.storage import translate_read_errors
from fs_spark.storage.local import LocalPath
from fs_spark.utils.errors import UserError
from fs_spark.utils.options import Options, validate_option_names


def merge_config(job: str, groups: Iterable[type[Options]], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Replace the argument `config` with its file's keys. Any other argument that is not None takes precedence."""
    explicit_arguments = {name: value for name, value in arguments.items() if value is not None}
    path = explicit_arguments.pop("config", None)
    if path is None:
        return explicit_arguments
    if not isinstance(path, str | os.PathLike):
        raise UserError(f"--config needs the path of a TOML file, not a {type(path).__name__}.")
    values = _read_toml(os.fspath(path))
    if isinstance(values.get(job), dict):
        raise UserError(f"{os.fspath(path)} has the table [{job}]; expected the options as top-level keys.")
    try:
        validate_option_names((name for name in values if name not in ("inputs", "out")), groups, job)
    except UserError as error:
        raise UserError(f"{os.fspath(path)}: {error}") from None
    return values | explicit_arguments


def _read_toml(path: str) -> dict[str, Any]:
    import tomllib

    file = LocalPath.from_string(path)
    if not file.get_status():
        raise UserError(f"--config {path} does not exist.")
    with translate_read_errors(path):
        content = file.read()
    try:
        return tomllib.loads(content.decode("utf-8-sig"))  # Windows editors may write a byte order mark.
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is not TOML in UTF-8, which --config expects: {error}") from None
