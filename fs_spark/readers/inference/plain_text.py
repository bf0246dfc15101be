"""Detects a file's format from its content, and rejects lines that are not plain documents."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence

from fs_spark.documents.cells import NUMBER, normalize_name
from fs_spark.readers.formats.columnar import ARROW_FILE_MAGIC
from fs_spark.readers.formats.lines import LABEL_PREFIX
from fs_spark.readers.formats.text_file import TextFile
from fs_spark.readers.inference.column_source import SAMPLE_ROWS
from fs_spark.readers.inference.columns import find_known_names
from fs_spark.readers.inference.csv_dialect import DELIMITERS, HIVE_DELIMITER
from fs_spark.readers.inference.label_columns import is_categorical
from fs_spark.readers.listing.input_file import InputFile
from fs_spark.readers.options import InputOptions
from fs_spark.utils.errors import UserError, truncate_text
from fs_spark.utils.strings import compile_lazily

_MAGIC = {b"PAR1": "parquet", b"ORC": "orc", ARROW_FILE_MAGIC: "arrow", b"\xff\xff\xff\xff": "arrow"}
_WARC_HEADER = compile_lazily(rb"WARC/\d\.\d+\r?\n")
_JSON = compile_lazily(rb'(\[\s*)?\{\s*"[^"\n]*"\s*:')
_START_TAG = compile_lazily(r"<([^\W\d][\w:.-]*)")
_MIN_PATTERN_LINES = 6
# Common layouts of a labeled line. One is suggested only if it matches every sampled line.
_LABEL_PATTERNS = (
    r"(?P<id>\d+),(?P<label>[^,]*),(?P<text>.*)",
    r"(?P<id>\d+)\s(?P<label>\S+)\s(?P<text>.*)",
    r"(?P<label>[^\s,;|]+)[,;|](?P<text>.*)",
    r"(?P<label>\S+)\s(?P<text>.*)",
    r"(?P<label>[^:：]+)[:：](?P<text>.*)",
    r"(?P<text>.*)[,;|](?P<label>[^\s,;|]+)",
    r"(?P<text>.*)\s(?P<label>[+-]?\d+)",
)


def detect_format(file: InputFile, options: InputOptions) -> str:
    """Return the name of the format that the content of `file` indicates, or else "lines"."""
    prefix = file.read_head(512)
    for magic, name in _MAGIC.items():
        if prefix.startswith(magic) and b"\0" in prefix:
            return name
    if options.pattern or options.record:
        return "pattern" if options.pattern else "markup"
    if _WARC_HEADER.match(prefix):
        raise create_warc_error(file)
    head = TextFile.from_file(file, options).head
    lines = [line for line in map(bytes.strip, head.split(b"\n", SAMPLE_ROWS)[:-1]) if line]
    labeled = [line for line in lines if line.startswith(LABEL_PREFIX) or line.split()[-1].startswith(LABEL_PREFIX)]
    if 2 * len(labeled) > len(lines):
        return "fasttext"
    if _JSON.match(head.lstrip()):
        return "json"
    delimited_count = max(sum(char.encode() in line for line in lines) for char in ("\t", HIVE_DELIMITER))
    is_delimited = len(lines) > 1 and 10 * delimited_count > 9 * len(lines)
    return "csv" if is_delimited or has_header(read_first_lines(file, options)) or options.delimiter else "lines"


def create_warc_error(file: InputFile) -> UserError:
    hint = "Convert its records to JSON Lines or Parquet, for example with warcio."
    return UserError(f"{file.name} is a web archive (WARC, WET or WAT), which is not a supported format. {hint}")


def read_first_lines(file: InputFile, options: InputOptions) -> list[str]:
    lines = TextFile.from_file(file, options).head.decode(errors="replace").split("\n")
    return list(filter(None, map(str.strip, lines)))


def has_header(lines: Sequence[str]) -> bool:
    """Return whether one of the first 5 `lines` consists of short delimited names, including a known name."""
    for delimiter in DELIMITERS + HIVE_DELIMITER:
        is_common = 2 * sum(delimiter in line for line in lines) > len(lines)
        rows = (line.split(delimiter) for line in lines[:5] if is_common and delimiter in line)
        if any(find_known_names(row) and max(len(normalize_name(cell)) for cell in row) <= 30 for row in rows):
            return True
    return False


def validate_document_lines(files: Sequence[InputFile], options: InputOptions, has_siblings: bool) -> None:
    """Reject lines that are numbers, tags or labeled texts, and name the option that reads them."""
    hint = "If each line is only a document, add --format lines."
    samples = [(file, read_first_lines(file, options)[:SAMPLE_ROWS]) for file in files]
    for file, lines in samples:
        if 2 * sum(NUMBER.fullmatch(line) is not None for line in lines) > max(len(lines), 2):
            raise UserError(f'{file.name} has lines of bare numbers, such as "{lines[0][:20]}". Exclude it. {hint}')
        tagged_lines = [line for line in lines if line.startswith("<") and line.endswith(">")]
        tag_counts = Counter(tag for line in tagged_lines for tag in _START_TAG.findall(line))
        if tag_counts and (4 * len(tagged_lines) > len(lines) or lines[0] in tagged_lines):
            record_tag = next((tag for tag, count in tag_counts.items() if count > 1), next(iter(tag_counts)))
            arguments = record_tag + (", and if its name is its class, --label-col file" if has_siblings else "")
            raise UserError(f"{file.name} has tags. Name the element of a document, as in --record {arguments}. {hint}")
    all_lines = [line for _, lines in samples for line in lines]  # Each file may have only one label.
    for file, lines in [*samples, (files[0], all_lines)]:
        for pattern in _LABEL_PATTERNS:
            if _has_labels(lines, pattern, file):
                problem = f'{file.name} has lines that seem to carry a label, as in "{truncate_text(lines[0], 40)}"'
                raise UserError(f"{problem}. Read them with --pattern {shlex.quote(pattern)}. {hint}")


def _has_labels(lines: Sequence[str], pattern: str, file: InputFile) -> bool:
    """Labels repeat, as first words may, but they are seldom stop words and seldom occur in the texts."""
    matches = [match for line in lines if (match := re.fullmatch(pattern, line[:10_000]))]
    labels = [match["label"].lower() for match in matches]
    if len(matches) < max(len(lines), _MIN_PATTERN_LINES) or not is_categorical(labels):
        return False
    if all(map(NUMBER.fullmatch, labels)) or set(labels) == {file.path_columns["file"].lower()}:
        return True
    import stopwordsiso

    stopwords = stopwordsiso.stopwords(["en", "zh"])
    in_text_count = sum(not set(labels).isdisjoint(match["text"].lower().split()) for match in matches)
    stopword_count = sum(label in stopwords or not any(map(str.isalnum, label)) for label in labels)
    return len(set(labels)) > 1 and 4 * max(stopword_count, in_text_count) < len(labels)
