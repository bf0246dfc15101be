"""Infers the layout of a set of files: tables, one text file per class, or one directory per class."""

import itertools
import math
import mimetypes
import os
import re
import shlex
from collections import Counter
from collections.abc import Sequence

from fs_spark.readers.formats import FORMATS
from fs_spark.readers.inference import plain_text
from fs_spark.readers.listing.file_listing import Listing, is_partition_name
from fs_spark.readers.listing.input_file import PATH_COLUMNS, InputFile
from fs_spark.readers.options import HELD_OUT_BY_SPLIT, ColumnRequirements, InputOptions
from fs_spark.storage import map_concurrently
from fs_spark.utils.errors import UserError, format_list
from fs_spark.utils.strings import compile_lazily

_MAX_CLASS_FILES = 200  # More text files than this in one directory are documents, not classes.
_MAX_DOCUMENT_LINES = 200
_SMALL_FILE_COUNT = 20
_NOT_TEXT = (".py", ".docx", ".wps", ".pyc", ".pkl", ".rar", ".7z")  # mimetypes lists these as text, or not at all.
_WARC_SUFFIXES = (".warc", ".wet", ".wat")
_PART_NAME = compile_lazily(r"(?i)(part|shard|chunk)[-_]?(\w-)?\d.*|\d{6}_\d+.*|x[a-z]{2}")
# A name with one of these words is not a class by default. They never exclude a file.
_RESERVED_WORDS = {
    *HELD_OUT_BY_SPLIT,
    "eval",
    "unlabeled",
    "unlabelled",
    "readme",
    "license",
    "licence",
    "stopwords",
    "vocab",
}
_RESERVED_WORDS |= {"labels", "classes", "dict", "说明", "停用词", "训练", "测试"}
Files = Sequence[InputFile]


def infer_layout(
    listing: Listing, options: InputOptions, requirements: ColumnRequirements
) -> list[tuple[InputFile, str]]:
    """Return the files to read, with their path columns and formats. Record the excluded files in `listing`."""
    files = _select_data_files(listing, options)
    if options.format in (*FORMATS, "documents"):
        formats = [str(options.format)] * len(files)
    else:
        files, formats = _infer_formats(files, listing, options)
    if "documents" in formats:
        files = [*files, *(file for file in listing.hidden_files if file.location.name.startswith("_"))]
        listing.hidden_files = [file for file in listing.hidden_files if not file.location.name.startswith("_")]
        documents = _add_directory_columns(files, listing)
        _exclude_hidden(listing, bool(listing.hidden_directories) and any(file.fields for file in documents))
        return [(file, "documents") for file in documents]

    listing.left_out["empty file"] += [file.name for file in files if not file.size]
    has_class_files = "lines" in formats and _are_class_files(files, options, requirements)
    _exclude_hidden(listing, has_class_files or options.label_col in PATH_COLUMNS)
    if has_class_files:
        files = [file._replace(fields={"label": file.path_columns["file"], **file.fields}) for file in files]
    return [(file, name) for file, name in zip(files, formats, strict=True) if file.size]


def _select_data_files(listing: Listing, options: InputOptions) -> Files:
    files = list(listing.files.values())
    if options.label_col == "suffix":
        return files
    if not (options.format or options.pattern or options.record):
        for file in files:
            if file.suffix in _WARC_SUFFIXES:
                raise plain_text.create_warc_error(file)
    binary_suffixes = {suffix for suffix in {file.suffix for file in files} if not _is_data_suffix(suffix)}
    binary_files = (file for file in files if file.suffix in binary_suffixes)
    excluded = {file.name: file for file in binary_files if file.location.path not in listing.explicit_paths}
    if options.record:
        markup_flags = map_concurrently(_is_markup, list(excluded.values()))
        excluded = dict(itertools.compress(excluded.items(), (not is_markup for is_markup in markup_flags)))
    listing.left_out["file that is not text"] += excluded
    return [file for file in files if file.name not in excluded] if excluded else files


def _is_markup(file: InputFile) -> bool:
    is_image = mimetypes.types_map.get(file.suffix, "").startswith("image/")
    return not is_image and file.read_head(512).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")


def _is_data_suffix(suffix: str) -> bool:
    is_text = mimetypes.types_map.get(suffix, "text/").startswith(("text/", "message/")) and suffix not in _NOT_TEXT
    return is_text or suffix == ".xml" or any(suffix in entry.suffixes for entry in FORMATS.values())


def _infer_formats(files: Files, listing: Listing, options: InputOptions) -> tuple[Files, list[str]]:
    by_suffix = {suffix: name for name, entry in FORMATS.items() for suffix in entry.suffixes}
    if options.pattern or options.record:
        by_suffix = {}  # The option overrides the suffix: many .xls exports are HTML.
    tables = [file for file in files if file.suffix in by_suffix]
    markdown = [file for file in files if file.suffix == ".md" and file.location.path not in listing.explicit_paths]
    if tables and markdown:
        listing.left_out["Markdown beside the tables"] += [file.name for file in markdown]
        files = [file for file in files if file not in markdown]
    texts = [file for file in files if file.suffix not in by_suffix]
    if not (nonempty := [file for file in texts if file.size]):
        return files, [by_suffix.get(file.suffix, "lines") for file in files]

    # Use the majority of several files, because one long document can look like a table.
    checks_all = len(nonempty) <= _SMALL_FILE_COUNT and len({file.directory for file in texts}) == 1
    votes = [plain_text.detect_format(file, options) for file in (nonempty if checks_all else _sample_evenly(nonempty))]
    if 2 * votes.count("lines") < len(votes) or (checks_all and set(votes) != {"lines"}):
        formats = map_concurrently(
            lambda file: by_suffix.get(file.suffix) or plain_text.detect_format(file, options), files
        )
        texts = [file for file, name in zip(files, formats, strict=True) if name == "lines" and file.size]
        if not texts:
            _validate_not_class_files(nonempty, votes[0], options)
            return files, formats
        tables = [file for file, name in zip(files, formats, strict=True) if name != "lines"]
    if (not tables or _are_side_files(tables, texts)) and _are_documents(texts, options):
        listing.left_out["file outside the class folders"] += [file.name for file in tables]
        return texts, ["documents"] * len(texts)
    if tables:
        subject = f"{len(texts):,} text files such as {texts[0].name} are" if len(texts) > 1 else f"{texts[0].name} is"
        directory = tables[0].name.rpartition("/")[0]
        glob = shlex.quote(f"{directory}/*{tables[0].suffix}")
        example = f", as in {glob}" if directory and tables[0].suffix != texts[0].suffix else ""
        raise UserError(f"{tables[0].name} is a table, and {subject} not. Name only the files to read{example}.")
    plain_text.validate_document_lines(_sample_evenly(nonempty, _SMALL_FILE_COUNT), options, len(texts) > 1)
    return texts, ["lines"] * len(texts)


def _are_side_files(tables: Files, texts: Files) -> bool:
    directories = {file.directory for file in texts}
    are_outside = len(directories) > 1 and directories.isdisjoint(file.directory for file in tables)
    return are_outside and sum(file.size for file in tables) < sum(file.size for file in texts)


def _sample_evenly(files: Files, max_count: int = 5) -> Files:
    return files[:: math.ceil(len(files) / max_count)]


def _validate_not_class_files(files: Files, format_name: str, options: InputOptions) -> None:
    names = {file.path_columns["file"] for file in files}
    has_table_options = options.delimiter or options.label_col or options.text_col or options.header is not None
    if format_name != "csv" or len(names) == 1 or has_table_options or not all(map(_is_class_name, names)):
        return
    if not plain_text.has_header(plain_text.read_first_lines(files[0], options)):
        alternatives = "a table with no header, or hold one document a line of the class that it is named for"
        raise UserError(f"{files[0].name} could be {alternatives}. Choose with --format csv or --format lines.")


def _is_class_name(name: str) -> bool:
    words = set(re.findall(r"[a-z]+", name.lower().replace("stop_words", "stopwords")))
    is_reserved = any(word in words or (word in name and not word.isascii()) for word in _RESERVED_WORDS)
    return not is_reserved and not any(map(str.isdigit, name))


def _are_class_files(all_files: Files, options: InputOptions, requirements: ColumnRequirements) -> bool:
    """Return whether the files' names are classes. Raise `UserError` if that is unclear and labels are expected."""
    files = [file for file in all_files if file.size]
    if options.label_col or not options.labels or any("label" in file.fields for file in files):
        return False
    names, suffixes = ({file.path_columns[column] for file in files} for column in ("file", "suffix"))
    non_class_files = [file for file in files if not _is_class_name(file.path_columns["file"])]
    has_class_suffixes = len(suffixes) > 1 and len(names) < len(files) and all(map(_is_class_name, suffixes))
    if len(all_files) > 1 and (len(names) > 1 or len(files) == 1) and not (non_class_files or has_class_suffixes):
        return True
    if not files or requirements.labels is False or (len(all_files) == 1 and not requirements.labels):
        return False
    if len(all_files) == 1:
        hint = "Pass one such file for each class, or if it has columns, describe them with --delimiter or --pattern."
        raise UserError(f"{files[0].name} has one document a line and no labels. {hint}")
    has_class_directories = len({file.path_columns["folder"] for file in files}) > 1 and len(names) < len(files)
    path_column = "folder" if has_class_directories else "file"
    column = "suffix" if has_class_suffixes else path_column
    classes = format_list(sorted({file.path_columns[column] for file in files}), 5)
    raise UserError(
        f"{(non_class_files or files)[0].name} has one document a line, and does not seem to be named for a class. "
        f"If the classes are {classes}, add --label-col {column}. If not, name only the files of classes, describe the "
        "lines with --pattern, or do without labels: --no-labels."
    )


def _are_documents(texts: Files, options: InputOptions) -> bool:
    """Return True if each file is one document, and False if each line is."""
    name_counts = Counter(file.path_columns["file"] for file in _sample_evenly(texts, 2 * _MAX_CLASS_FILES))
    if len(texts) == 1 or all(map(_PART_NAME.fullmatch, name_counts)) or options.label_col == "suffix":
        return False
    directory_count = len({file.directory for file in texts})
    line_counts = [len(plain_text.read_first_lines(file, options)) for file in _sample_evenly(texts) if file.size]
    median_lines = sorted(line_counts)[len(line_counts) // 2] if line_counts else 0
    are_numbered = any(char.isdigit() for name in name_counts for char in name)
    if directory_count == 1:
        if len(texts) > (_SMALL_FILE_COUNT if are_numbered else _MAX_CLASS_FILES):
            return median_lines <= _MAX_DOCUMENT_LINES
        is_ambiguous = are_numbered and options.label_col is None and 1 < max([0, *line_counts]) <= _MAX_DOCUMENT_LINES
        if not is_ambiguous or not all(_is_class_name(re.sub(r"\d", " ", name)) for name in name_counts):
            return False
        plain_text.validate_document_lines([file for file in texts if file.size], options, has_siblings=True)
    else:
        has_class_names = not are_numbered and (min(name_counts.values()) > 1 or directory_count == len(texts))
        if len(texts) > _MAX_CLASS_FILES or median_lines <= (1 if has_class_names else _MAX_DOCUMENT_LINES):
            return True
    hint = "Choose with --format documents or --format lines, and if it is named for its class, add --label-col file."
    raise UserError(f"{texts[0].name} could be one document, or hold one document a line. {hint}")


def _add_directory_columns(files: Files, listing: Listing) -> list[InputFile]:
    """Add the directories below the files' common root as columns: `split` for train and test, and the class."""
    paths = {directory: directory.split("/") for directory in {file.directory for file in files}}
    root = os.path.commonprefix(list(paths.values()))  # noqa: RUF071 (lists of names, not text)
    paths = {directory: path[len(root) :] for directory, path in paths.items()}
    levels = {directory: [name for name in path if not is_partition_name(name)] for directory, path in paths.items()}
    depth = max(map(len, levels.values()))
    # A KEY=VALUE directory at the level of the classes is a class: stars=5 beside stars<5.
    levels |= {directory: path for directory, path in paths.items() if len(path) == depth}
    level_names = ({names[level].lower() for names in levels.values() if len(names) > level} for level in range(depth))
    split_level = next((level for level, names in enumerate(level_names) if names <= HELD_OUT_BY_SPLIT.keys()), depth)
    fields = {directory: _make_directory_columns(names, split_level, depth) for directory, names in levels.items()}
    documents = []
    for file in files:
        if (columns := fields[file.directory]) or not depth:
            documents.append(file._replace(fields={**columns, **file.fields} if file.fields else columns))
        else:
            listing.left_out["file outside the class folders"].append(file.name)
    return documents


def _make_directory_columns(names: Sequence[str], split_level: int, depth: int) -> dict[str, str]:
    values = [name for level, name in enumerate(names) if level != split_level]
    is_class = depth - (split_level < depth) == 1 and not any(map(_PART_NAME.fullmatch, values))
    columns = {"label" if is_class else f"folder{level}": name for level, name in enumerate(values, 1)}
    if split_level < len(names) and (values or depth == 1):
        columns["split"] = names[split_level]
    return columns


def _exclude_hidden(listing: Listing, may_be_classes: bool) -> None:
    """Skip names that start with a dot or an underscore, as Spark does, or reject them if they `may_be_classes`."""
    hidden = [*listing.hidden_directories, *(file.name for file in listing.hidden_files)]
    if hidden and may_be_classes:
        hint = "Rename it or move it away, or name the inputs one by one, with or without it."
        raise UserError(f"{hidden[0]} has a hidden name, and could be a class. {hint}")
    listing.left_out["hidden file or folder"] += hidden
