"""Prints the rows of Iceberg tables as pyiceberg reads them: scan.py PROPERTIES METADATA..."""

import json
import sys
from datetime import datetime, time
from decimal import Decimal

from pyiceberg.table import StaticTable


def text(value: object) -> str | list[str] | None:
    match value:
        case None:
            return None
        case bool():
            return str(value).lower()
        case float():
            return [repr(value)]
        case Decimal():
            return format(value, "f")
        case bytes():
            return value.hex()
        case datetime() | time():
            return value.isoformat(timespec="microseconds").replace("+00:00", "Z")
        case _:
            return str(value)


def main(properties: dict[str, str], locations: list[str]) -> None:
    for i, location in enumerate(locations):
        table = StaticTable.from_metadata(location, properties)
        for row in table.scan().to_arrow().to_pylist():
            print(json.dumps({"table": i, "row": {name: text(value) for name, value in row.items()}}))


main(json.loads(sys.argv[1]), sys.argv[2:])
