"""Numbers as people and spreadsheets write them in the cells of a table."""

import re
from collections.abc import Collection

_NUMBER = re.compile(r"[+-]?(([\d.,]*\d\.?)(e[+-]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_MISSING = re.compile(r"|-|#?n/?a|null|none|#[a-z/0]+[!?]", re.IGNORECASE)
_GROUPING = re.compile(r"(?<=\d)[ \xa0\u202f'’](?=\d{3}(?!\d))")


def plain(cell: str) -> str:
    """`cell` with an ASCII minus, and without a degree sign or spaces between thousands."""
    return _GROUPING.sub("", cell.strip().removesuffix("°").replace("−", "-"))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_missing(cell: str) -> bool:
    """Whether `cell` is empty, a word for no value, or a spreadsheet's error such as #DIV/0!."""
    return bool(_MISSING.fullmatch(cell))


def decimal_mark(cells: Collection[str], delimiter: str) -> str | None:
    """The decimal mark of these plain cells, or None if their commas could mark thousands."""
    numbers = [cell for cell in cells if is_number(cell)]
    for decimal, other in (".,", ",."):
        if any(
            cell.count(decimal) == 1
            and cell.rfind(decimal) > cell.rfind(other)
            and not _is_grouped(cell, decimal)
            for cell in numbers
        ):
            return decimal
    commas = [cell for cell in numbers if "," in cell]
    if not commas or any(cell.count(",") > 1 for cell in commas):
        return "."
    # Only cells like 1,234 are left. A fixed number of decimals would show in every cell, and
    # semicolons come from the countries that write decimal commas.
    return "," if len(commas) == len(numbers) or delimiter == ";" else None


def to_number(cell: str, decimal: str) -> float:
    """The value of a plain cell: NaN if it is missing, and ValueError if it is no number."""
    if is_missing(cell):
        return float("nan")
    thousands = "," if decimal == "." else "."
    whole, mark, fraction = cell.partition(decimal)
    if _is_grouped(whole, thousands):
        whole = whole.replace(thousands, "")
    if thousands in whole + fraction:
        raise ValueError(cell)
    return float(f"{whole}.{fraction}" if mark else whole)


def _is_grouped(cell: str, mark: str) -> bool:
    return mark in cell and bool(re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+", cell))
