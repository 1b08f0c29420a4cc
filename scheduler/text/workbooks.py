"""Reads Excel's workbooks, with each cell as a CSV export would have it."""

import csv
import io
import re
import warnings
from collections.abc import Iterator
from datetime import datetime, time
from pathlib import Path
from typing import Any

import openpyxl

from .reading import read_bytes


def sheets_as_csv(path: Path, asked: str | None) -> dict[str, str]:
    """The visible sheets, by name; and a hidden one if it is `asked` for."""
    content = read_bytes(path)
    texts, blank_places, unsolved = {}, set[tuple[str, str]](), list[str]()
    try:
        with warnings.catch_warnings(action="ignore"):  # They are of styles and the like.
            for title, rows in _sheets(content, asked, with_formulas=False):
                texts[title], blanks = _as_csv(rows)
                blank_places |= {(title, place) for place in blanks}
            for title, rows in _sheets(content, asked, with_formulas=True) if blank_places else ():
                formulas = (c.coordinate for cells in rows for c in cells if c.data_type == "f")
                unsolved += (f"{title}!{at}" for at in formulas if (title, at) in blank_places)
    except Exception:  # noqa: BLE001  # A damaged file makes openpyxl raise almost any error.
        raise ValueError(
            "it is not a workbook in Excel's present format, is damaged, or has a password: save "
            'it as .xlsx, or as "CSV UTF-8"'
        ) from None
    if unsolved:
        raise ValueError(
            f"the formula in {unsolved[0]} has no value yet: open the file in a spreadsheet "
            "program, and save it"
        )
    return texts


def _sheets(content: bytes, asked: str | None, with_formulas: bool) -> Iterator[tuple[str, Any]]:
    """Each sheet's title and rows. openpyxl reads either the formulas or their values."""
    book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=not with_formulas)
    for sheet in book.worksheets:
        if sheet.sheet_state == "visible" or sheet.title == asked:
            sheet.reset_dimensions()  # Some programs state a wrong size.
            yield sheet.title, sheet.iter_rows()


def _as_csv(rows: Any) -> tuple[str, set[str]]:
    """Also gives the coordinates of the cells that are stored without a value."""
    text, blanks = io.StringIO(), set()
    for cells in rows:
        csv.writer(text, lineterminator="\n").writerow(map(_text_of, cells))
        blanks |= {cell.coordinate for cell in cells if cell.value is None and _is_stored(cell)}
    return text.getvalue(), blanks


def _is_stored(cell: Any) -> bool:
    """A formula whose value is an empty text has the type "str"."""
    return hasattr(cell, "coordinate") and cell.data_type == "n"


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
