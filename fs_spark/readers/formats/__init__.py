"""One reader per format. Importing a reader's module registers it in `FORMATS`."""

from fs_spark.readers.formats import columnar, delimited, json_records, lines, markup, workbook
from fs_spark.readers.formats.base import FORMATS

__all__ = ["FORMATS", "columnar", "delimited", "json_records", "lines", "markup", "workbook"]
