"""The `fs-spark` command: parse the arguments, call the API once, and print the summary."""

from fs_spark.cli.command import main

__all__ = ["main"]
