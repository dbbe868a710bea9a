"""Text tables as people and spreadsheets save them."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from chanforge.errors import InputError
from chanforge.formats.cells import decimal_mark, is_missing, is_number, plain, to_number
from chanforge.formats.naming import has_word, words
from chanforge.formats.units import unit_in
from chanforge.storage.atomic import PathLike
from chanforge.storage.inputs import check_input, reading

MAX_TABLE_BYTES = 2**30

_SAMPLE_ROWS = 200
_COMMENT_MARKS = ("#", "%")
# What pandas writes above the columns of a plain array.
_PANDAS_HEADERS = (["0", "1"], ["0", "1", "2"], ["", "0", "1"], ["", "0", "1", "2"])
_WORD = re.compile(r"\s*[^\W\d_]{2}")
_SUMMARY = re.compile(r"\s*(grand )?(totals?|sum|mean|average):?\s*", re.IGNORECASE)

# A line's number, counting from 1, and its cells.
Row = tuple[int, list[str]]


@dataclass(frozen=True, eq=False)
class TextTable:
    """The lines below a table's header, and the header's names if there is one."""

    path: Path
    names: list[str] | None
    header: str
    lines: list[str]
    lines_above: int
    delimiter: str
    width: int
    # The lines above the header.
    title: str = ""

    def __len__(self) -> int:
        return len(self._rows if self._clean_values is None else self._clean_values)

    def at(self, row: int) -> str:
        """Where `row` is, to begin a message."""
        return f"{self.path}, line {self._rows[row][0]}"

    def cells(self, column: int) -> list[str]:
        return [row[column].strip() if column < len(row) else "" for _, row in self._rows]

    def name(self, column: int) -> str:
        return self.names[column] if self.names else ""

    def metres(self, columns: Sequence[int]) -> list[float | None]:
        """The unit of length of each column: its own, or else the one in the title."""
        stated = re.search(r"(?i)(?:\bin |units?\W*|[(\[])([a-z]+)\W*$", self.title, re.MULTILINE)
        return [unit_in(self.name(c)) or (unit_in(stated[1]) if stated else None) for c in columns]

    def matching(self, pattern: str) -> list[int]:
        """The columns that have a word matching `pattern` in their names."""
        return [column for column in range(self.width) if has_word(self.name(column), pattern)]

    def order_by(self, columns: Sequence[int], gaps: bool = False) -> Int[np.ndarray, " rows"]:
        """The rows in the order of the first of `columns` that counts them, as 2, 1 or a2, a1."""
        for column in columns:
            found = [re.fullmatch(r"(\D*)(\d{1,18})([.,]0+)?", cell) for cell in self.cells(column)]
            numbers = np.array([int(match[2]) for match in found if match])
            alike = all(found) and len({match[1] for match in found if match}) == 1
            steps = np.diff(np.sort(numbers))
            if alike and (steps > 0 if gaps else steps == 1).all():
                return np.argsort(numbers)
        return np.arange(len(self))

    def complete(self, columns: Sequence[int], what: str) -> Float[np.ndarray, "rows columns"]:
        """As `numbers`, where no cell may be missing."""
        values = self.numbers(columns)
        for row in np.flatnonzero(~np.isfinite(values).all(1))[:1]:
            raise InputError(f"{self.at(int(row))}: {what} is missing. Fill it in.")
        return values

    def is_empty(self, column: int) -> bool:
        return self._clean_values is None and not any(self.cells(column))

    def without_row_numbers(self, columns: list[int]) -> list[int]:
        """Unnamed `columns` of coordinates, less a first one that numbers the rows."""
        if not 2 <= len(columns) <= 4:
            return columns
        values = self.numbers(columns)
        start = values[0, 0]
        if len(columns) == 4 and values[:, 0].min() in (0, 1):
            return columns[1:] if (np.diff(np.sort(values[:, 0])) == 1).all() else columns
        if len(columns) == 4 or start % 1 or (np.diff(values[:, 0]) != 1).any():
            return columns
        # Points a metre apart on a line count up too, but then little else changes.
        changing = (values[:, 1:] != values[0, 1:]).any(0).sum()
        if changing == 2 and len(values) > 2:
            return columns[1:]
        if changing:
            names = ["x", "y", "z"][: len(columns)]
            raise InputError(
                f"{self.path}: the first column could number the rows or be a coordinate. Add a "
                f"first line that says which: {','.join(['id', *names[:-1]])} or {','.join(names)}."
            )
        return columns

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
        if self._clean_values is not None:
            return self._clean_values[:, list(columns)]
        cells = [self.cells(column) for column in columns]
        # Between semicolons and without a point in sight, a comma marks decimals.
        commas = self.delimiter == ";" and not any("." in "".join(column) for column in cells)
        try:
            pointed = (
                [[c.replace(",", ".") for c in column] for column in cells] if commas else cells
            )
            return np.array(pointed, float).T
        except ValueError:
            flat = [plain(cell) for row in zip(*cells, strict=True) for cell in row]
        decimal = decimal_mark(flat, self.delimiter)
        values = np.empty(len(flat))
        for index, cell in enumerate(flat):
            if decimal is None and "," in cell:
                raise InputError(
                    f"{self.at(index // len(columns))}: the comma in {cell!r} could mark decimals "
                    "or thousands. Save the table with decimal points and no thousands marks."
                )
            try:
                values[index] = to_number(cell, decimal or ".")
            except ValueError:
                raise InputError(
                    f"{self.at(index // len(columns))}: {cell[:40]!r} is not a number with "
                    f"{decimal or '.'!r} as its decimal mark. Correct the cell, or remove the line."
                ) from None
        return values.reshape(-1, len(columns))

    @cached_property
    def _clean_values(self) -> np.ndarray | None:
        """All cells, if all are plain numbers, as in the large tables that programs write."""
        try:
            values = np.loadtxt(
                self.lines, comments=None, delimiter=self.delimiter.strip(" ") or None, ndmin=2
            )
        except ValueError:
            return None
        return values if values.shape[1] == self.width else None

    @cached_property
    def _rows(self) -> list[Row]:
        with reading(self.path, "text table"):
            header = next((row for _, row in _split([self.header], self.delimiter)), None)
            rows = [
                (self.lines_above + number, row)
                for number, row in _split(self.lines, self.delimiter)
                if row != header and not _is_comment(row)
            ]
        while len(rows) > 1 and _is_footer(rows[-1][1]):
            rows.pop()
        for number, row in rows:
            if len(row) > self.width and "".join(row[self.width :]).strip():
                raise InputError(
                    f"{self.path}, line {number}: {len(row)} cells in a table of {self.width} "
                    "columns. If the numbers have decimal commas, separate columns with semicolons."
                )
        return rows


def read_table(path: PathLike, known_names: Collection[str], one_number: bool = False) -> TextTable:
    """The table in a text file. A row that has two of the `known_names` patterns is its header.

    Rows have two numbers or more, unless `one_number` allows fewer under a header.
    """
    path = check_input(path)
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path}: a text table may have up to 1 GiB. Save it as .npy instead.")
    with reading(path, "text table"):
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        if "\0" in text:
            raise InputError("this is not a UTF-8 text table. Save it as CSV (UTF-8).")
        lines = text.split("\n")
        samples = {d: list(islice(_split(lines, d), _SAMPLE_ROWS)) for d in "\t;|, "}
        if one_number and (narrow := _find_narrow_header(samples, known_names)):
            delimiter, header = narrow
            rows, start = samples[delimiter], header + 1
            names: list[str] | None = [name.strip() for name in rows[header][1]]
        else:
            delimiter = _find_delimiter(samples, known_names)
            rows = samples[delimiter]
            names, header, start = _find_header([row for _, row in rows], known_names)
    above = rows[start - 1][0] if start else 0
    header_line = lines[rows[header][0] - 1] if names else ""
    if names and delimiter == " ":
        names = _spaced_names(names, max(len(row) for _, row in rows[start:]), known_names)
    # Between spaces, a header may end as a title does.
    title = "\n".join(line for line in lines[:above] if line != header_line or delimiter == " ")
    width = len(names or rows[start][1])
    return TextTable(path, names, header_line, lines[above:], above, delimiter, width, title)


def _spaced_names(parts: list[str], width: int, known_names: Collection[str]) -> list[str]:
    """The header of a table whose spaces also part words: "x (m) y (m)" or "Sites (x y) in mm"."""
    starts = [i for i, part in enumerate(parts) if any(has_word(part, p) for p in known_names)]
    if len(parts) <= width or not 0 < len(starts) <= width or starts[0] < width - len(starts):
        return parts
    starts = [*range(starts[0] - width + len(starts), starts[0]), *starts]
    return [" ".join(parts[start:stop]) for start, stop in pairwise([*starts, len(parts)])]


def _split(lines: list[str], delimiter: str) -> Iterator[Row]:
    """The rows that aren't blank."""
    spaced = (line.replace("\t", " ").strip() for line in lines) if delimiter == " " else lines
    reader = csv.reader(spaced, delimiter=delimiter, skipinitialspace=True)
    return ((reader.line_num, row) for row in reader if "".join(row).strip())


def _find_narrow_header(
    samples: dict[str, list[Row]], known_names: Collection[str]
) -> tuple[str, int] | None:
    """The delimiter and the header's index, for a table with only one number in each row."""
    for delimiter, rows in samples.items():
        single = [_count_numbers(row) == 1 for _, row in rows]
        for index, (_, row) in enumerate(rows[:-1]):
            if (
                (single[index + 1] or len(row) == len(rows[index + 1][1]) > 1)
                and 2 * sum(single[index + 1 :]) >= len(rows) - index
                and not re.search(r"[\t;|,]", "".join(row))
                and any(has_word(c, p) and len(words(c)) < 3 for c in row for p in known_names)
            ):
                return delimiter, index
    return None


def _find_delimiter(samples: dict[str, list[Row]], known_names: Collection[str]) -> str:
    """The first that gives rows of numbers under a known header, or else rows of numbers."""
    data = {d: [row for _, row in rows if _is_data(row)] for d, rows in samples.items()}
    most = max(map(len, data.values()))
    if not most:
        raise InputError(
            "no rows of two or more numbers were found. Give a table with one coordinate in each "
            "column, as plain numbers separated by commas, semicolons or tabs."
        )
    possible = [delimiter for delimiter, rows in data.items() if 2 * len(rows) > most]
    headed = [d for d in possible if any(_is_header(row, known_names) for _, row in samples[d])]
    # "1,5 2,5" has numbers between its commas too, but only its spaces leave nothing else.
    if possible == [",", " "] and all(is_number(cell) for cell in data[" "][-1]):
        return " "
    return (headed or possible)[0]


def _find_header(
    rows: list[list[str]], known_names: Collection[str]
) -> tuple[list[str] | None, int, int]:
    """The column names, if any, the index of their row, and that of the first row of cells."""
    data = [index for index, row in enumerate(rows) if _is_data(row)]
    headers = [index for index in range(data[-1]) if _is_header(rows[index], known_names)]
    if not headers:
        worded = [bool(_WORD.match(row[0])) and not _count_numbers(row[:1]) for row in rows]
        # A title may hold numbers too, but starts with a word where the rows below have none.
        first = next(index for index in data if worded[index] <= worded[data[len(data) // 2]])
        by_pandas = rows[first] in _PANDAS_HEADERS and first != data[-1]
        if by_pandas:
            _check_pandas_header(rows[first], rows[first + 1 :])
            first += 1
        above = rows[first - 1] if first else []
        named = len(above) == len(rows[first]) and all(above[1:]) and not _is_comment(above)
        named &= by_pandas or not _is_data(above)
        return [name.strip() for name in above] if named else None, first - 1, first
    first = next(index for index in data if index > headers[0])
    header = max(index for index in headers if index < first)
    names = [name.strip() for name in rows[header]]
    if names[0] in _COMMENT_MARKS and len(rows[first]) < len(names):
        names = names[1:]
    units = rows[header + 1]
    if header + 1 == first or re.search(r"\d", "".join(units)) or _is_comment(units):
        return names, header, header + 1
    units = units + [""] * len(names)
    names = [f"{name} {unit}".strip() for name, unit in zip(names, units, strict=False)]
    return names, header, header + 2


def _check_pandas_header(header: list[str], rows: list[list[str]]) -> None:
    """Whole numbers are no point of a table that writes its points with decimals."""
    if header[0] and not any(all("." in cell or "," in cell for cell in row) for row in rows):
        raise InputError(
            f"the row {','.join(header)} could be a point, or the header that pandas writes. Put "
            f"{','.join('xyz'[: len(header)])} above it if it is a point, and in its place if not."
        )


def _is_header(row: list[str], known_names: Collection[str]) -> bool:
    known = sum(any(has_word(cell, pattern) for pattern in known_names) for cell in row)
    return known >= 2 and not _is_data(row)


def _is_data(row: list[str]) -> bool:
    return _count_numbers(row) >= 2


def _count_numbers(row: list[str]) -> int:
    cells = (plain(cell) for cell in row)
    return sum(is_number(cell) or (len(cell) > 1 and is_missing(cell)) for cell in cells)


def _is_comment(row: list[str]) -> bool:
    # "#3" may name a point and "#N/A" is a cell, so a row of data needs a space after its mark.
    marked = row[0].startswith(_COMMENT_MARKS) and not is_missing(row[0])
    return marked and (row[0][1:2] in " " or not _is_data(row))


def _is_footer(row: list[str]) -> bool:
    """Whether `row` is a spreadsheet's total, or a note below the table."""
    first = plain(row[0])
    note = not "".join(row[1:]).strip() and not is_number(first) and not is_missing(first)
    return note or any(_SUMMARY.fullmatch(cell) for cell in row)
