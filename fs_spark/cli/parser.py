"""The command line, generated from the options' declarations."""

import argparse
import dataclasses
import difflib
import os
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import fs_spark
from fs_spark.utils.errors import UserError
from fs_spark.utils.options import Options, describe_option, format_flag, parse_bool

# Declared here, so that `fs-spark --help` imports no job.
JOBS = {
    "select": "find the terms that best distinguish the classes",
    "count": "save term-class counts, to merge and score later",
    "tokenize": "split documents into terms",
    "discover": "find words that the dictionary lacks",
    "keywords": "find each document's top terms",
    "vectorize": "turn documents into weighted sparse vectors",
    "similar": "find the documents most similar to query texts",
    "train": "train a classifier",
    "predict": "apply a model to documents",
    "filter": "keep the rows that a model rates highest",
    "dedupe": "remove near-duplicate texts",
    "evaluate": "compare methods, sizes, weightings and classifiers",
    "compare": "test whether one model is better than another",
    "cluster": "group documents that have no labels",
}
_OTHER_COMMANDS = {
    "show": "print a run's summary, or make its page or spreadsheet",
    "methods": "list the methods",
    "warmup": "compile the kernels now, as when building a container image",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments:"):
            flags = [name for action in self._actions for name in action.option_strings]
            suggestions = difflib.get_close_matches(message.split()[2].partition("=")[0], flags, 1)
            message += "".join(f" (did you mean {name}?)" for name in suggestions)
        raise UserError(f"{message}. See `{self.prog} --help`.")


def parse_arguments(arguments: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """Return the command and its options. Only that command's modules are imported."""
    main_parser = _build_main_parser()
    if not arguments:
        main_parser.print_help()
        main_parser.exit(2)
    command = main_parser.parse_args(arguments[:1]).command
    parser = build_parser(command)
    options = vars(parser.parse_intermixed_args(arguments[1:]))
    if command in JOBS:
        from fs_spark.api.config import merge_config

        options = merge_config(command, getattr(fs_spark, command).groups, options)
        if not options.keys() & {"out", "out_table"}:
            parser.error("the following arguments are required: --out/-o")
    if command == "show":
        if "table" in options and "csv" not in options:
            parser.error("--table chooses what --csv writes, and there is no --csv")
        files = [os.path.realpath(options[kind]) for kind in ("html", "xlsx", "csv") if kind in options]
        if len(set(files)) < len(files):
            parser.error("--html, --xlsx and --csv each need a file of their own")
    return command, options


def build_parser(command: str) -> argparse.ArgumentParser:
    has_help = command not in JOBS  # A job has its own --help and --help-all.
    parser = _Parser(f"fs-spark {command}", allow_abbrev=False, argument_default=argparse.SUPPRESS, add_help=has_help)
    if command == "show":
        parser.description = "Print a run's summary again."
        parser.add_argument("run", metavar="RUN", help="the directory that a job wrote")
        parser.add_argument("--html", metavar="FILE", help="also write the run as one self-contained page")
        parser.add_argument("--xlsx", metavar="FILE", help="also write it as a workbook, one sheet per group or table")
        parser.add_argument("--csv", metavar="FILE", help="also write its main table as CSV for a spreadsheet")
        parser.add_argument("--table", metavar="NAME", help="another table for --csv")
        parser.add_argument("--overwrite", action="store_true", help="replace these files, regardless of their content")
    elif command == "methods":
        parser.description = "List the methods, with their formulas and sources."
        parser.add_argument("--all", action="store_true", help="also list the rarely useful methods")
        parser.add_argument("--markdown", action="store_true", help="print the Markdown reference page")
    elif command == "warmup":
        parser.description = "Compile the kernels and the default dictionary into the cache (FS_SPARK_CACHE)."
        parser.add_argument("--model", metavar="RUN", help="also compile this run's dictionary")
    else:
        job = getattr(fs_spark, command)
        parser.usage = f"{parser.prog} INPUT... --out DIR [options]"
        parser.description = job.prepare.__doc__.replace("`", "")
        parser.epilog = f"The metrics for --require are {', '.join(job.metric_names)}."
        parser.epilog += " `fs-spark methods --all` lists every method."
        parser.add_argument("inputs", nargs="*", metavar="INPUT", help="files, directories or globs")
        parser.add_argument("--out", "-o", metavar="DIR", help="the run directory to write")
        parser.add_argument("--config", metavar="FILE", help="read options from a TOML file; the command line wins")
        parser.add_argument("-h", "--help", action=_ShortHelp, nargs=0, const=command, help="show the common options")
        parser.add_argument("--help-all", action="help", help="show every option")
        for group in job.groups:
            _add_group(parser, group, job.defaults({}))
    if command not in ("methods", "warmup"):
        parser.add_argument("--json", action="store_true", help="print the summary as one line of JSON")
    return parser


def _build_main_parser() -> argparse.ArgumentParser:
    parser = _Parser("fs-spark", None, fs_spark.__doc__, "Each command has its own --help.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"fs-spark {fs_spark.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, purpose in (JOBS | _OTHER_COMMANDS).items():
        commands.add_parser(name, help=purpose)
    return parser


def _add_group(parser: argparse.ArgumentParser, group: type[Options], defaults: Mapping[str, Any]) -> None:
    section = parser.add_argument_group(group.title)
    for field in dataclasses.fields(group):
        metavar = field.metadata["metavar"]
        keywords: dict[str, Any] = {"help": describe_option(field, defaults).replace("%", "%%")}
        if field.metadata["parse"] is parse_bool:
            is_off = defaults.get(field.name, field.default) is False
            keywords["action"] = "store_true" if is_off else argparse.BooleanOptionalAction
        elif metavar.endswith("..."):
            keywords |= {"metavar": metavar.removesuffix("..."), "action": "extend", "nargs": "+"}
        else:
            keywords |= {"metavar": metavar, "action": "append" if field.metadata["repeats"] else "store"}
        section.add_argument(format_flag(field.name), **keywords)
        if keywords["action"] == "store_true":  # The negation only overrides --config, so the help omits it.
            negation = format_flag(field.name, False)
            section.add_argument(negation, dest=field.name, action="store_false", help=argparse.SUPPRESS)


def get_common_options(job: str) -> set[str]:
    return set(getattr(fs_spark, job).common_options)


class _ShortHelp(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        epilog = f"`{parser.prog} --help-all` shows every option, with those for Spark."
        short_parser = argparse.ArgumentParser(parser.prog, parser.usage, parser.description, epilog, add_help=False)
        section = short_parser.add_argument_group("common options")
        for action in parser._actions:
            if action.dest in get_common_options(self.const):
                section._add_action(action)
        short_parser.print_help()
        parser.exit()
