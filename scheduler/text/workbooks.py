"""Reads Excel's workbooks, with each cell as a CSV export would have it."""

import csv
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import openpyxl
from openpyxl.utils.exceptions import InvalidFileException


def sheets_as_csv(path: Path, asked: str | None) -> dict[str, str]:
    """The visible sheets, by name; and a hidden one if it is `asked` for."""
    try:
        with warnings.catch_warnings(action="ignore"):  # They are of styles and the like.
            values = openpyxl.load_workbook(path.expanduser(), read_only=True, data_only=True)
            with closing(values):
                sheets = values.worksheets
                shown = (s for s in sheets if s.sheet_state == "visible" or s.title == asked)
                return {sheet.title: _as_csv(path, sheet) for sheet in shown}
    except (InvalidFileException, BadZipFile, KeyError, SyntaxError):
        raise ValueError(
            "it is not a workbook in Excel's present format, or has a password: save it as .xlsx, "
            "or as CSV (UTF-8)"
        ) from None


def _as_csv(path: Path, sheet: Any) -> str:
    sheet.reset_dimensions()  # Some programs state a wrong size.
    text, blanks = io.StringIO(), set()
    for cells in sheet.iter_rows():
        csv.writer(text, lineterminator="\n").writerow(map(_text_of, cells))
        blanks |= {cell.coordinate for cell in cells if cell.value is None and _is_stored(cell)}
    for place in _formulas(path, sheet.title) if blanks else ():
        if place in blanks:
            raise ValueError(
                f"the formula in {sheet.title}!{place} has no value yet: open the file in a "
                "spreadsheet program, and save it"
            )
    return text.getvalue()


def _is_stored(cell: Any) -> bool:
    """A formula whose value is an empty text has the type "str"."""
    return hasattr(cell, "coordinate") and cell.data_type == "n"


def _formulas(path: Path, title: str) -> Iterator[str]:
    with closing(openpyxl.load_workbook(path.expanduser(), read_only=True)) as workbook:
        for cells in workbook[title].iter_rows():
            yield from (cell.coordinate for cell in cells if cell.data_type == "f")


def _text_of(cell: Any) -> str:
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if cell.number_format.endswith("%"):
            return f"{value * 100:.15g}%"
        digits = str(value) if isinstance(value, int) else f"{value:.15g}"
        # An id such as 007 is often the number 7, shown with three digits.
        is_padded = re.fullmatch("0+", cell.number_format)
        return digits.zfill(len(cell.number_format)) if is_padded else digits
    if isinstance(value, datetime):
        return value.date().isoformat() if value.time() == time() else value.isoformat(" ")
    return "" if value is None else str(value)
