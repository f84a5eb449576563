"""Prints the rows of a directory's table that meet a filter, through pyiceberg's SQL catalog: DIR TABLE FILTER."""

import json
import sys

from pyiceberg.catalog.sql import SqlCatalog


def main(directory: str, table: str, row_filter: str) -> None:
    catalog = SqlCatalog("walrill", uri=f"sqlite:///{directory}/catalog.db")
    print(json.dumps(catalog.load_table(table).scan(row_filter=row_filter).to_arrow().to_pylist()))


main(*sys.argv[1:])
