"""Reads a table as spreadsheets save it: any usual separator, rows above the header, blank rows."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from parlai_cem.data.errors import InputError

_SEPARATORS = ",;\t|"
_MAX_ROWS_ABOVE_HEADER = 30


class Row(NamedTuple):
    line: int
    cells: dict[str, str]


def read_table(text: str, name: Path, columns: Mapping[str, Collection[str]], required: Collection[str]) -> list[Row]:
    """`columns` gives the headings that each wanted column may have, the likeliest first. Others are left out."""
    lines = io.StringIO(text, newline=None).readlines()
    start, separator, headings = _find_header(lines, name, columns, required)
    places = {}
    for column, names in columns.items():
        likeliest = next((heading for heading in names if heading in headings), None)
        found = [place for place, cell in enumerate(headings) if cell == likeliest]
        if len(found) > 1:
            raise InputError(f"{name}, line {start + 1}: more than one column could be '{column}'.")
        if found:
            places[column] = found[0]
    rows = []
    is_spaced = f"{separator} " in lines[start]
    for line, cells in _records(lines, start + 1, separator, name):
        if any(cells[len(headings) :]):
            raise InputError(
                f"{name}, line {line}: {len(cells)} cells under {len(headings)} headings. "
                f"Put quotes around text that holds '{separator}'."
            )
        if separator == "," and not is_spaced and _has_loose_comma(lines[line - 1], places.get("text")):
            raise InputError(f"{name}, line {line}: a comma in the text starts a new cell. Put quotes around the text.")
        is_repeated_header = [heading(cell) for cell in cells] == headings
        if any(cells) and not is_repeated_header:
            cells += [""] * (len(headings) - len(cells))
            rows.append(Row(line, {column: cells[place] for column, place in places.items()}))
    return rows


def heading(cell: str) -> str:
    return re.sub(r"[\W_]+", "_", cell.lower()).strip("_")


def _has_loose_comma(line: str, text_place: int | None) -> bool:
    """In prose a space follows a comma. Between cells none does."""
    cells = line.split(",")
    if text_place is None or '"' in line or len(cells) <= text_place + 1:
        return False
    return bool(re.match(r" \S", cells[text_place + 1])) and not any(c.startswith(" ") for c in cells[: text_place + 1])


def _find_header(
    lines: list[str], name: Path, columns: Mapping[str, Collection[str]], required: Collection[str]
) -> tuple[int, str, list[str]]:
    for index, line in enumerate(lines[:_MAX_ROWS_ABOVE_HEADER]):
        for separator in _SEPARATORS:
            headings = [heading(cell) for cell in next(csv.reader([line[:10_000]], delimiter=separator), [])]
            if all(set(columns[column]) & set(headings) for column in required):
                return index, separator, headings
    usual = (next(iter(columns[column])) for column in required)
    raise InputError(f"{name}: no header row has the columns {', '.join(usual)}.")


def _records(lines: list[str], start: int, separator: str, name: Path) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{name}, line {line}: a quoted cell is not closed properly, or is too long ({error})."
        ) from error
