"""Infers a delimited file's delimiter and quoting style."""

from collections import Counter
from collections.abc import Iterator, Sequence

from fs_spark.readers.formats.dialect import Dialect
from fs_spark.readers.formats.text_file import HEAD_BYTES, TextFile
from fs_spark.readers.inference.column_source import SAMPLE_ROWS
from fs_spark.readers.inference.columns import find_known_names
from fs_spark.readers.listing.input_file import InputFile
from fs_spark.readers.options import QUOTE_STYLES, InputOptions
from fs_spark.utils.errors import UserError
from fs_spark.utils.strings import compile_lazily

HIVE_DELIMITER = "\x01"
DELIMITERS = ",\t;|"
_MAX_HEADER_INDEX = 20
# The first decisive quote may come late, so the driver scans this many bytes of this many files. A task that finds an
# invalid quote later raises an error that names --quote.
_MAX_SCANNED_BYTES = 32 << 20
MAX_SCANNED_FILES = 4
_DOUBLED_QUOTE = compile_lazily(rb'""(?<=[^\\,;|\t\n"]"")')


def find_delimiter(head: bytes, file: InputFile) -> str:
    """Find the delimiter that splits the rows most evenly. A file of one column has the delimiter of its suffix."""
    first_line = head.partition(b"\n")[0].decode(errors="replace")
    if HIVE_DELIMITER in first_line and head.count(HIVE_DELIMITER.encode()) >= head.count(b"\n"):
        return HIVE_DELIMITER
    default = "\t" if file.suffix in (".tsv", ".tab") else ","
    candidates = [delimiter for delimiter in DELIMITERS if delimiter.encode() in head]
    if candidates == [default] or (default == "\t" and default in candidates):
        return default
    header_delimiters = [char for char in candidates if len(find_known_names(first_line.split(char))) >= 2]
    if len(header_delimiters) == 1:
        return header_delimiters[0]
    scores = {delimiter: score for delimiter in candidates if (score := _score_delimiter(head, delimiter))}
    best = [delimiter for delimiter in scores if scores[delimiter] == max(scores.values())] or [default]
    # A tab wins a tie, and so does a .csv file's comma, unless a space mostly follows it, as in prose.
    if "\t" in best or ("," in best and file.suffix == ".csv" and 2 * head.count(b", ") <= head.count(b",")):
        return "\t" if "\t" in best else ","
    if len(best) > 1:
        raise UserError(f"Each of {best} could separate the columns of {file.name}. Name one with --delimiter.")
    return best[0]


def _score_delimiter(head: bytes, delimiter: str) -> tuple[float, bool, int] | None:
    """Rank by the fraction of rows of one width, by a known header, then by leftover quotes; None if it is text."""
    rows = [row for row in Dialect(delimiter, "double").parse_first_rows(head, SAMPLE_ROWS)[0] if "".join(row).strip()]
    if not (split_rows := [row for row in rows if len(row) > 1]):
        return None
    width, row_count = Counter(map(len, split_rows)).most_common(1)[0]
    has_header = any(len(row) == width and find_known_names(row) for row in rows[:_MAX_HEADER_INDEX])
    if not has_header and len(rows[0]) == 1 and (find_known_names(rows[0]) or 2 * len(split_rows) <= len(rows)):
        return None
    return row_count / len(rows), has_header, -sum(cell.count('"') for row in rows for cell in row)


def iter_valid_styles(head: bytes, delimiter: str, options: InputOptions, *preferred: str) -> Iterator[str]:
    """Return the quote styles that are valid for `head`, most likely first. There is always at least one."""
    if options.quote or delimiter == HIVE_DELIMITER:
        return iter([options.quote or "none"])
    dialects = (Dialect(delimiter, style) for style in dict.fromkeys([*preferred, *QUOTE_STYLES]))
    return (dialect.quote for dialect in dialects if dialect.scan_quotes(dialect.mask_delimiter(head)).error_offset < 0)


def choose_quote(
    text: TextFile, data: bytes, delimiter: str, width: int, options: InputOptions, recent_styles: Sequence[str]
) -> str:
    """Choose a quote style. `data` is the head without its header; `recent_styles` are those of the previous files."""
    has_quotes = b'"' in data
    preferred = QUOTE_STYLES[0]
    if recent_styles and (not has_quotes or (recent_styles[-1] == "backslash" and not _DOUBLED_QUOTE.search(data))):
        preferred = recent_styles[-1]
    is_unambiguous = not has_quotes or (delimiter != "\t" and not (b"\\" in data and b'\\"' in data))
    is_scan_done = len(recent_styles) >= MAX_SCANNED_FILES
    rejected: list[str] = []
    for style in iter_valid_styles(data, delimiter, options, preferred):
        dialect = Dialect(delimiter, style)
        if options.quote or delimiter == HIVE_DELIMITER or (style == "none" and delimiter == "\t" and not rejected):
            return style
        if style == "none" and delimiter != "\t" and options.skip_bad_rows and rejected:
            break  # If a corrupt quoted file were read as unquoted, fragments of its texts would become classes.
        is_rectangular = (is_unambiguous and style != "none") or _is_rectangular(data, dialect, width)
        if is_rectangular and (style == "none" or is_scan_done or _has_valid_quotes(text, dialect)):
            return style
        rejected.append(style)
    return next((style for style in rejected if style != "none"), QUOTE_STYLES[0])


def _is_rectangular(data: bytes, dialect: Dialect, width: int) -> bool:
    """Return whether all rows have `width` fields. Quotes that join complete tab-separated rows are stray."""
    lines = dialect.mask_delimiter(data)
    records = dialect.parse(lines, width)
    if records is None or records.bad_rows:
        return False
    joins_lines = len(records.table) + len(records.blank_rows) < lines.count(b"\n")
    is_suspect = joins_lines and dialect.delimiter == "\t" and dialect.quote != "none"
    return not (is_suspect and dialect._replace(quote="none").can_parse(lines, width))


def _has_valid_quotes(text: TextFile, dialect: Dialect) -> bool:
    in_quotes = False
    scanned_bytes = 0
    for chunk in map(dialect.mask_delimiter, text.iter_chunks(0, text.file.size, 8 * HEAD_BYTES)):
        scan = dialect.scan_quotes(chunk, in_quotes)
        if scan.error_offset >= 0:
            return False
        in_quotes = scan.last_end < len(chunk)
        scanned_bytes += len(chunk)
        if scanned_bytes > _MAX_SCANNED_BYTES or (dialect.quote == "double" and _DOUBLED_QUOTE.search(chunk)):
            return True
    return not in_quotes
