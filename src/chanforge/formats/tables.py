"""Text tables as people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from jaxtyping import Float

from chanforge.errors import InputError
from chanforge.formats.naming import has_word, words
from chanforge.storage.atomic import PathLike
from chanforge.storage.inputs import check_input, reading

MAX_TABLE_BYTES = 2**30

# In order of trust: a comma may be a decimal mark, so it comes last.
_DELIMITERS = "\t;| ,"
_SAMPLE_ROWS = 200
_MISSING = {"", "na", "n/a", "#n/a", "null", "none", "-"}
_NUMBER = re.compile(r"[+-]?(([\d.,]*\d\.?)(e[+-]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_PLAIN = str.maketrans({"−": "-", "'": None, "’": None, "°": None, "\xa0": None, "\u202f": None})


@dataclass(frozen=True)
class Table:
    """The rows below the header, and the header's names if there is one."""

    path: Path
    names: list[str] | None
    rows: list[list[str]]
    line_numbers: list[int]
    delimiter: str

    @property
    def width(self) -> int:
        return len(self.names or self.rows[0])

    def cells(self, column: int) -> list[str]:
        return [row[column].strip() if column < len(row) else "" for row in self.rows]

    def counts_rows(self, column: int) -> bool:
        """Whether `column` numbers the rows, from 0 or from 1."""
        return self.cells(column) in (
            [str(start + row) for row in range(len(self.rows))] for start in (0, 1)
        )

    def find(self, pattern: str, unless: str = "") -> int | None:
        """The column that has a word matching `pattern` in its name, and none matching `unless`."""
        names = self.names or []
        found = [i for i, n in enumerate(names) if has_word(n, pattern) and not has_word(n, unless)]
        if len(found) > 1:
            found = [i for i in found if re.fullmatch(pattern, words(names[i])[0])] or found
        if len(found) > 1:
            raise InputError(
                f"{self.path}: the columns {' and '.join(repr(names[i]) for i in found)} could "
                "mean the same. Rename or remove all but one."
            )
        return found[0] if found else None

    def numbers(self, columns: Sequence[int]) -> Float[np.ndarray, "rows columns"]:
        """The values in `columns`, with NaN for cells that are empty or marked as missing."""
        cells = [self.cells(column) for column in columns]
        try:
            return np.array(cells, float).T
        except ValueError:
            cells = [[_plain(cell) for cell in column] for column in cells]
        decimal = self._decimal_mark(cells)
        return np.array(
            [[self._number(cell, row, decimal) for row, cell in enumerate(c)] for c in cells]
        ).T

    def _decimal_mark(self, columns: list[list[str]]) -> str:
        cells = {cell for column in columns for cell in column if _NUMBER.fullmatch(cell)}
        for decimal, other in (".,", ",."):
            if any(
                cell.count(decimal) == 1
                and cell.rfind(decimal) > cell.rfind(other)
                and not _is_grouped(cell, decimal)
                for cell in cells
            ):
                return decimal
        commas = sorted(cell for cell in cells if "," in cell)
        if not commas or any(cell.count(",") > 1 for cell in commas):
            return "."
        # Only cells like 1,234 are left. A fixed number of decimals would show in every cell, and
        # semicolons come from the countries that write decimal commas.
        if len(commas) == len(cells) or self.delimiter == ";":
            return ","
        row = next(column.index(commas[0]) for column in columns if commas[0] in column)
        raise InputError(
            f"{self.path}, line {self.line_numbers[row]}: the comma in {commas[0]!r} could mark "
            "decimals or thousands. Save the table with decimal points and no thousands marks."
        )

    def _number(self, cell: str, row: int, decimal: str) -> float:
        if cell.lower() in _MISSING:
            return np.nan
        thousands = "," if decimal == "." else "."
        whole, mark, fraction = cell.partition(decimal)
        if _is_grouped(whole, thousands):
            whole = whole.replace(thousands, "")
        try:
            if thousands not in whole + fraction:
                return float(f"{whole}.{fraction}" if mark else whole)
        except ValueError:
            pass
        raise InputError(
            f"{self.path}, line {self.line_numbers[row]}: {cell[:40]!r} is not a number with "
            f"{decimal!r} as its decimal mark. Correct the cell, or remove the line."
        )


def read_table(path: PathLike, known_names: Mapping[str, str]) -> Table:
    """The table in a text file. A row that has two of the `known_names` patterns is its header."""
    path = check_input(path)
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path}: a text table may have up to 1 GiB. Save it as .npy instead.")
    with reading(path, "text table"):
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        if "\0" in text:
            raise InputError(f"{path}: this is not a UTF-8 text table. Save it as CSV (UTF-8).")
        lines = text.split("\n")
        delimiter = _find_delimiter(path, lines)
        numbered = list(_split(lines, delimiter))
    names, start = _find_header([row for _, row in numbered[:_SAMPLE_ROWS]], known_names)
    header = numbered[start - 1][1] if names else None
    body = [
        (n, row) for n, row in numbered[start:] if row != header and row[0][:1] not in ("#", "%")
    ]
    if not body:
        raise InputError(f"{path}: there are no rows below the header. Export the table again.")
    table = Table(path, names, [row for _, row in body], [n for n, _ in body], delimiter)
    _check_widths(table)
    return table


def _split(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Line number and cells of each row that isn't blank."""
    spaced = (line.replace("\t", " ").strip() for line in lines) if delimiter == " " else lines
    reader = csv.reader(spaced, delimiter=delimiter, skipinitialspace=True)
    return ((reader.line_num, row) for row in reader if "".join(row).strip())


def _find_delimiter(path: Path, lines: list[str]) -> str:
    counts = {}
    for delimiter in _DELIMITERS:
        rows = [row for _, row in islice(_split(lines, delimiter), _SAMPLE_ROWS)]
        counts[delimiter] = sum(_is_data(row) and "," not in row for row in rows)
    if not any(counts.values()):
        raise InputError(
            f"{path}: no rows of two or more numbers were found. Give a table with one coordinate "
            "in each column, as plain numbers separated by commas, semicolons or tabs."
        )
    return next(d for d in _DELIMITERS if 2 * counts[d] > max(counts.values()))


def _find_header(
    rows: list[list[str]], known_names: Mapping[str, str]
) -> tuple[list[str] | None, int]:
    """The column names, if any, and the index of the first row of data."""

    def known(row: list[str]) -> int:
        return sum(any(has_word(cell, p) for p in known_names.values()) for cell in row)

    headers = [i for i, row in enumerate(rows) if known(row) >= 2 and not _is_data(row)]
    after = headers[0] if headers else 0
    first = next((i for i in range(after, len(rows)) if _is_data(rows[i])), len(rows))
    if headers:
        header = max(i for i in headers if i < first)
        names = [name.strip() for name in rows[header]]
        if names[0] in ("#", "%") and first < len(rows) and len(rows[first]) < len(names):
            names = names[1:]
        below = rows[header + 1] if header + 1 < first else []
        if any(cell.strip().lower() not in _MISSING for cell in below) and not re.search(
            r"\d", "".join(below)
        ):
            units = [*below, *[""] * len(names)]
            return [f"{n} {u}".strip() for n, u in zip(names, units, strict=False)], header + 2
        return names, header + 1
    if first and len(rows[first - 1]) == len(rows[first]) and all(rows[first - 1][1:]):
        return [name.strip() for name in rows[first - 1]], first
    return None, first


def _check_widths(table: Table) -> None:
    width = table.width
    for number, row in zip(table.line_numbers, table.rows, strict=True):
        if len(row) > width and "".join(row[width:]).strip():
            raise InputError(
                f"{table.path}, line {number}: {len(row)} cells in a table of {width} columns. If "
                "the numbers have decimal commas, separate the columns with semicolons."
            )


def _is_data(row: list[str]) -> bool:
    return sum(bool(_NUMBER.fullmatch(_plain(cell))) for cell in row) >= 2


def _plain(cell: str) -> str:
    return re.sub(r"(?<=\d) (?=\d{3}\b)", "", cell.translate(_PLAIN).strip())


def _is_grouped(cell: str, mark: str) -> bool:
    return bool(re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}({re.escape(mark)}\d{{3}})+", cell))
