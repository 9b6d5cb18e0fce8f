"""Partition folders: Spark, Hive and pandas leave a column out of the files, and name folders `key=value`."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_values(path: str) -> dict[str, str]:
    """Give the columns that the folders of a file's relative path stand for. A missing value is blank."""
    folders = (name.partition("=") for name in path.split("/")[:-1])
    return {unquote(key): unquote(value).replace(_HIVE_NULL, "") for key, equals, value in folders if key and equals}


def partition_order(path: str) -> str:
    """Give a key that sorts paths by name, but `month=2` before `month=10`, so that the newest rows come last."""
    return re.sub(r"(?<==)\d+(?=/)", lambda number: number[0].zfill(20), path)


def partition_columns(paths: Iterable[str]) -> dict[str, list[str]]:
    """Give the partition columns of files that are one row each."""
    rows = [partition_values(path) for path in paths]
    return {key: [row.get(key, "") for row in rows] for key in dict.fromkeys(key for row in rows for key in row)}
