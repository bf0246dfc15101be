"""XML and SGML, with one element per record. Corpora are seldom well formed, so each record is parsed separately."""

import dataclasses
import html
import itertools
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from fs_spark.documents.cells import format_cells
from fs_spark.readers.formats import text_file
from fs_spark.readers.formats.base import FileRange, InferredFormat, RowBatch, register_format
from fs_spark.readers.inference.column_source import SAMPLE_ROWS, Sample
from fs_spark.readers.inference.columns import TEXT_NAMES
from fs_spark.readers.listing.input_file import InputFile, make_size_error
from fs_spark.readers.options import InputOptions
from fs_spark.utils import thresholds
from fs_spark.utils.errors import UserError, truncate_text
from fs_spark.utils.strings import compile_lazily

_ATTRIBUTE = r"""(\s+[\w:.-]+\s*=\s*)(?:"([^"]*)"|'([^']*)'|([^\s"'<>]+?)(?=\s|/?>))"""
_TAG = rf"</?[^\W\d][\w:.-]*(?:{_ATTRIBUTE})*+\s*/?>"
_VERBATIM = r"<!\[CDATA\[.*?\]\]>|<!--.*?-->"
_ENTITY = r"&#?\w{1,32};"  # A longer one names no character, and can exceed the digits that int() accepts.
_MARKUP = compile_lazily(rf"(?P<verbatim>{_VERBATIM})|(?P<tag>{_TAG})|{_ENTITY}|[&<>]", re.S)
_CONTROLS = compile_lazily("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")  # XML does not allow these.
_EMPTY_TAG = compile_lazily(r"(?i)</?(br|hr|img)\b.*", re.S)  # HTML never closes these.
_TABLE_ROW = compile_lazily(r"(?is)<tr(\s[^>]*)?>\s*<t[dh][\s>/](?!.*<!\[CDATA)")
_PARAGRAPH = compile_lazily(r"(?i)p|br|div|li|t[dhr]|h\d|title|body|blockquote")
Record = dict[str, Any]


@register_format("markup")
def infer_markup(file: InputFile, options: InputOptions) -> InferredFormat:
    if options.record is None:
        raise UserError("--format markup needs a --record.")
    reader = MarkupReader((), text_file.TextFile.from_file(file, options).coding, options.record, options.skip_bad_rows)
    elements = [element for element in itertools.islice(reader.iter_elements(file), SAMPLE_ROWS) if element is not None]
    if not elements:
        raise UserError(f"{file.name} has no element named {options.record}. Check --record.")
    # If a child such as <body> has the text, stray words beside it do not make the parent element the text.
    text_names = " ".join(TEXT_NAMES).split()
    has_body = any(_strip_namespace(child.tag).lower() in text_names for element in elements for child in element)
    has_direct_text = sum(map(_has_direct_text, elements)) > (len(elements) // 2 if has_body else 0)
    sample = Sample.from_records([_to_record(element, (), has_direct_text) for element in elements])
    names = tuple(name for name in sample.names if "." not in name)  # A dotted path gets a role only from an option.
    sample = sample._replace(names=names, paths=sample.names)
    return InferredFormat(dataclasses.replace(reader, names=names), lambda: sample)


@dataclasses.dataclass(frozen=True)
class MarkupReader(text_file.TextReader):
    format = "markup"
    record_tag: str
    skips_bad_rows: bool

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"record": self.record_tag}

    def read(self, file_range: FileRange, columns: Sequence[str]) -> Iterator[RowBatch]:
        records, bad_indices, batch_length = list[Record](), list[int](), 0
        for element in self.iter_elements(file_range.file):
            if element is None:
                bad_indices.append(len(records) + len(bad_indices))
                continue
            records.append(_to_record(element, columns, has_direct_text=True))
            batch_length += sum(len(str(records[-1].get(name))) for name in columns)
            if batch_length > thresholds.BATCH_BYTES:
                yield _make_batch(records, bad_indices, columns)
                records, bad_indices, batch_length = [], [], 0
        yield _make_batch(records, bad_indices, columns)

    def iter_elements(self, file: InputFile) -> Iterator[Any]:
        """Yield each record's element, or None for a bad record that may be skipped."""
        from lxml import etree

        parser = etree.XMLParser(recover=True, resolve_entities=False, remove_comments=True, huge_tree=True)
        html_parser = etree.HTMLParser(remove_comments=True, huge_tree=True)
        for source, is_closed in self._iter_sources(file):
            if is_closed and _TABLE_ROW.match(source):  # HTML allows bare attributes, and cells with no end tag.
                yield etree.HTML(f"<table>{_CONTROLS.sub(' ', source)}</table>", html_parser).find(".//tr")
                continue
            well_formed = _CONTROLS.sub(" ", _MARKUP.sub(_repair_markup, source))
            element = etree.fromstring(well_formed, parser) if is_closed else None
            # After a mismatched tag, the parser may drop the remaining text.
            if element is not None and parser.error_log and not _has_all_text(element, well_formed):
                element = None
            if element is None and not self.skips_bad_rows:
                text = truncate_text(" ".join(source.split()))
                hint = "Fix it, or drop such records with --skip-bad-rows."
                raise UserError(f'{file.name} has a <{self.record_tag}> whose tags do not pair up: "{text}". {hint}')
            yield element

    def _iter_sources(self, file: InputFile) -> Iterator[tuple[str, bool]]:
        """Yield each record's source text, and whether it has its end tag."""
        attributes = r"""(?:\s(?:=\s*"[^"<]*"|=\s*'[^'<]*'|[^<>])*?)?"""
        tag_name = re.escape(self.record_tag)
        tag_pattern = re.compile(rf"{_VERBATIM}|<(?P<closes>/?){tag_name}{attributes}(?P<empty>/?)>", re.S | re.I)
        pending = ""
        for chunk in itertools.chain(text_file.TextFile(file, self.coding).iter_chunks(0, file.size), [None]):
            pending += text_file.mask_invalid_bytes(chunk or b"")
            start = None
            tags = deque(tag for tag in tag_pattern.finditer(pending) if tag["closes"] is not None)
            while tags:
                tag = tags.popleft()
                if not tag["closes"]:
                    if start is not None and len(tags) < 2 and chunk is not None:
                        break  # The next two tags determine whether this one starts a child or a record.
                    if start is not None and len(tags) >= 2 and tags[0]["closes"] and tags[1]["closes"]:
                        tags.popleft()  # A child has the same name as the record.
                        continue
                    if start is not None:
                        yield pending[start : tag.start()], False
                    start = tag.start()
                if tag["closes"] or tag["empty"]:
                    yield pending[tag.start() if start is None else start : tag.end()], start is not None
                    start = None
            partial_tag_start = pending.rfind("<") if pending.rfind("<") > pending.rfind(">") else len(pending)
            pending = pending[partial_tag_start if start is None else start :]
            if len(pending) > text_file.MAX_LINE_BYTES:
                raise make_size_error(f"A record of {file.name}")
        if tag_pattern.match(pending):
            yield pending, False


def _repair_markup(match: re.Match[str]) -> str:
    """Quote attribute values, decode HTML entities, and escape each literal & and <."""
    if match["verbatim"]:
        return match[0]
    if not match["tag"]:
        return _escape_text(match[0])
    if _EMPTY_TAG.match(match[0]):
        return "\n"
    return re.sub(_ATTRIBUTE, lambda pair: f'{pair[1]}"{_escape_text("".join(pair.groups("")[1:]))}"', match[0])


def _escape_text(text: str) -> str:
    return html.escape(re.sub(_ENTITY, lambda entity: html.unescape(entity[0]), text))


def _has_all_text(element: Any, source: str) -> bool:
    """Return whether the parsed `element` has all the text of `source`, ignoring whitespace."""
    markup_pattern = r"<!\[CDATA\[(.*?)\]\]>|<!--.*?-->|<[^<>]*>"
    source_text = html.unescape(re.sub(markup_pattern, lambda match: html.escape(match[1] or ""), source, flags=re.S))
    return "".join("".join(element.itertext()).split()) == "".join(source_text.split())


def _has_direct_text(element: Any) -> bool:
    return any(text and text.strip() for text in [element.text, *(child.tail for child in element)])


def _to_record(element: Any, columns: Sequence[str], has_direct_text: bool) -> Record:
    """Convert `element` to a record. Its text excludes the children that are in `columns`."""
    members: dict[str, list[str]] = defaultdict(list)
    _collect_members(element, "", members)
    record: Record = {name: values if len(values) > 1 else values[0] for name, values in members.items()}
    if has_direct_text and not any(name.lower() == "text" for name in record):
        record["text"] = _extract_text(element, columns).strip()
    return record


def _extract_text(element: Any, excluded_tags: Sequence[str] = ()) -> str:
    """Separate paragraphs and adjacent elements with a newline. Other tags add nothing, as they may be in a word."""
    parts = [element.text or ""]
    for child in element:
        child_text = "" if _strip_namespace(child.tag) in excluded_tags else _extract_text(child)
        if _PARAGRAPH.fullmatch(_strip_namespace(child.tag)):
            child_text = f"\n{child_text}\n"
        parts += [child_text, child.tail or ("" if child.getnext() is None else "\n")]
    return "".join(parts)


def _collect_members(element: Any, prefix: str, members: dict[str, list[str]]) -> None:
    for name, value in element.attrib.items():
        members[prefix + _strip_namespace(name)].append(value)
    for child in element:
        name = prefix + _strip_namespace(child.tag)
        # A table cell is always one item, so that the indices of later cells do not shift.
        items = [child] if _has_direct_text(child) or not len(child) or child.tag in ("td", "th") else child
        members[name] += [_extract_text(item).strip() for item in items]
        _collect_members(child, f"{name}.", members)


def _strip_namespace(tag: Any) -> str:
    return str(tag).rpartition("}")[2]


def _make_batch(records: Sequence[Record], bad_indices: Sequence[int], columns: Sequence[str]) -> RowBatch:
    arrays = (format_cells([record.get(name) for record in records]).view(pa.large_binary()) for name in columns)
    table = pa.table(list(map(text_file.unmask_invalid_bytes, arrays)), columns)
    return RowBatch.from_dropped(table, {"bad row": bad_indices})
