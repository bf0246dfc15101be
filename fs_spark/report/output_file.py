"""Writes a page, a workbook or a CSV file atomically, without overwriting the user's own files."""

import contextlib
import csv
import decimal
import filecmp
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from fs_spark.report.terminal import escape_controls, format_cell
from fs_spark.storage.errors import explain_full_disk
from fs_spark.storage.local import LocalPath
from fs_spark.storage.paths import get_scheme
from fs_spark.storage.windows import retry_while_in_use
from fs_spark.utils.errors import UserError

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
# Where the list separator is ";" or a tab, Excel ignores the CSV quoting and starts a new cell at these positions.
_EMBEDDED_FORMULA = re.compile(r'([;\t\r\n])(?=[ "]*[=+\-@＝＋－＠])')
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|(?:nov|dec)(?:ember)?)"
)
_NUMERIC_TAIL = r"[\d\s.,:/%eE+\-)年月日时分秒€]*(?:[ap]m?\s*)?"
# Text that Excel converts to another type. It displays a short integer as it is written.
_CONVERTED = re.compile(
    rf"""(?!(?:0|[1-9][0-9]{{0,10}})\Z)\s*(?:
        [$¥￥€£(.]*\d{_NUMERIC_TAIL}                # 007, 1e5, 3/4, 0:12, 9 pm
        | {_MONTH}[\s.,/-]*\d{_NUMERIC_TAIL}        # MAR1, Sept 2
        | \d+[\s./-]*{_MONTH}{_NUMERIC_TAIL}        # 1-Mar
        | (?:true|false|\#n/a|\#[a-z/0]+[!?])\s*    # booleans and error values
    )\Z""",
    re.IGNORECASE | re.VERBOSE,
)
_MAX_EXACT_DIGITS = 15  # Excel rounds a number to this precision.


@contextlib.contextmanager
def replace_atomically(
    path: str | os.PathLike[str], overwrite: bool, kind: str, is_output: Callable[[Path], bool] | None = None
) -> Iterator[Path]:
    """Yield a temporary file that replaces `path` if `overwrite`, if `is_output(path)`, or else if the bytes match."""
    if get_scheme(os.fspath(path)) not in (None, "", "file"):
        raise UserError(f"A {kind} is written to this machine's disk. Give a local path, and copy it from there.")
    target = Path(LocalPath.from_string(os.fspath(path)).resolve().path)
    conflict = f"{target} exists and is not a {kind} as fs-spark wrote it. Choose another name, or add --overwrite."
    temp_file = target.with_name(f".{os.urandom(8).hex()}.draft")

    def is_protected() -> bool:
        return not overwrite and target.exists() and target.stat().st_size > 0

    try:
        if target.exists() and not target.is_file():
            raise UserError(f"{target} exists and is not a {kind}, or any plain file. Choose another name.")
        if is_output and is_protected() and not is_output(target):
            raise UserError(conflict)
        target.parent.mkdir(parents=True, exist_ok=True)
        temp_file.touch()
        if target.exists():
            shutil.copymode(target, temp_file)
        with explain_full_disk(str(target)):
            yield temp_file
        if is_protected() and not (is_output(target) if is_output else filecmp.cmp(temp_file, target, shallow=False)):
            raise UserError(conflict)
        with temp_file.open("rb+") as stream:
            os.fsync(stream.fileno())
        retry_while_in_use(lambda: temp_file.replace(target))
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise UserError(f"Cannot write {target}: {error.strerror}.") from None
    finally:
        with contextlib.suppress(OSError):
            temp_file.unlink()


def write_csv(file: Path, batches: Iterable[pa.Table]) -> None:
    # Without the byte order mark, Excel reads the file in the system code page.
    with file.open("w", encoding="utf-8-sig", newline="") as stream:
        writer = csv.writer(stream)
        for index, batch in enumerate(batches):
            if index == 0:
                writer.writerow(map(_escape_field, batch.column_names))
            writer.writerows(zip(*(map(_escape_field, column.to_pylist()) for column in batch.columns), strict=True))


def _escape_field(value: Any) -> Any:
    if isinstance(value, float):
        return value
    if isinstance(value, int | decimal.Decimal):
        digit_count = len(decimal.Decimal(value).as_tuple().digits)
        return value if digit_count <= _MAX_EXACT_DIGITS else f"'{value}"
    text = escape_controls(format_cell(value))
    if not isinstance(value, str | bytes | list | dict):
        return text
    prefix = "'" if _FORMULA.match(text) or _CONVERTED.match(text) else ""
    return prefix + _EMBEDDED_FORMULA.sub(r"\1'", text)
