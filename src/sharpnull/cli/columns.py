"""Which columns of a table give a model's arguments."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import polars as pl
from scipy.special import ndtri

from sharpnull.errors import FileError, OptionError, shorten, suggest
from sharpnull.numerics import Bools, Floats, Ints
from sharpnull.tables.grid import fold
from sharpnull.tables.reader import Sheet

from .registry import Argument, Kind

STUDIES = ("study", "trial", "author")  # columns that name them
Sums = list[list[str]]  # for each value of an argument, the columns that add up to it


def parse_mapping(kinds: Sequence[Kind], words: Sequence[str]) -> dict[str, str]:
    """Each argument's text, from words such as "x=events" or "x=events,n=total"."""
    known = {name: name for kind in kinds for name in kind.names}
    mapping, spellings = {}, known | ({"estimate": "value"} if "value" in known else {})
    for pair in (part for word in words for part in re.split(r",\s*(?=\w+\s*=)", word)):
        argument, _, text = (part.strip() for part in pair.partition("="))
        if not text or argument.lower() not in spellings:
            raise OptionError(
                f"--columns has {shorten(pair)}, but takes ARGUMENT=COLUMN; "
                f"{suggest(argument, known)}"
            )
        mapping[spellings[argument.lower()]] = text
    return mapping


def expected_names(kinds: Sequence[Kind], mapping: Mapping[str, str]) -> list[str]:
    """Names by which the header can be told."""
    arguments = [argument for kind in kinds for argument in kind.arguments]
    texts = [
        text
        for a in arguments
        for text in ([mapping[a.name]] if a.name in mapping else [a.name, *a.aliases])
    ]
    return list(dict.fromkeys(texts + [name for text in texts for name in re.split("[,+]", text)]))


def fitting(table: Sheet, kinds: Sequence[Kind], mapping: Mapping[str, str]) -> list[Kind]:
    """The forms whose columns the table has. There is at least one."""
    named = [kind for kind in kinds if mapping.keys() <= set(kind.names)]
    if not named:
        raise OptionError(
            f"--columns names {', '.join(mapping)}, which do not go together; give {_forms(kinds)}"
        )

    def lacking(kind: Kind) -> list[Argument]:
        needed = (a for a in kind.arguments if not a.optional and a.name not in mapping)
        return [argument for argument in needed if not _found(table, argument)]

    if found := [kind for kind in named if not lacking(kind)]:
        return found
    argument = min(map(lacking, named), key=len)[0]
    name = argument.name
    example = f"{name}={'A,B,C' if argument.role == 'list' else 'NAME'}"
    if name == "exposure":
        example += " (exposure=1 if there is none)"
    choices = f". It needs {_forms(kinds)}" if len(kinds) > 1 else ""
    raise FileError(
        f"{table.path} has no column {name!r}; name it with --columns {example}{choices}. "
        f"Its columns are {shorten(', '.join(table.columns), 300)}"
    )


def _forms(kinds: Sequence[Kind]) -> str:
    return "; or ".join(
        ", ".join(a.name for a in kind.arguments if not a.optional) for kind in kinds
    )


class Layout:
    """For each argument, its values as sums of columns. `values` has one column for each."""

    def __init__(
        self, table: Sheet, kind: Kind, mapping: Mapping[str, str], settings: Mapping[str, Any]
    ) -> None:
        self.kind, self.settings = kind, kind.checked(settings)
        self.sums: Sums = []
        self.spans: dict[Argument, slice] = {}
        for argument in kind.arguments:
            text = mapping.get(argument.name)
            if sums := _found(table, argument) if text is None else _named(table, argument, text):
                self.spans[argument] = slice(len(self.sums), len(self.sums) + len(sums))
                self.sums += sums
        self.columns = list(dict.fromkeys(name for names in self.sums for name in names))

    def read(self, table: Sheet) -> tuple[Floats, dict[int, str]]:
        """The values by row, and what is wrong with each row that lacks one."""
        faults = dict.fromkeys(
            np.flatnonzero(table.overlong).tolist(),
            f"the row has more cells than the header; quote cells that hold {table.separator!r}",
        )
        numbers, values = {}, np.empty((len(self.sums), len(table))).T
        for argument, at in self.spans.items():
            is_count = argument.role not in ("positive", "real")
            for column, names in zip(values.T[at], self.sums[at], strict=True):
                for name in (name for name in names if name not in numbers):
                    numbers[name], is_text = table.try_numbers(name, whole=is_count)
                    for row in np.flatnonzero(np.isnan(numbers[name])).tolist():
                        if is_text[row]:
                            faults.setdefault(row, table.not_a_number(name, row))
                        else:
                            faults.setdefault(row, f"{name} is missing")
                parts = [numbers[name] for name in names]
                column[:] = sum(parts[1:], parts[0])
                # A sum must not hide a negative count.
                if len(parts) > 1 and argument.role != "real":
                    least = np.minimum.reduce(parts)
                    column[least < 0] = least[least < 0]
        return values, faults

    def arguments(self, values: Floats) -> dict[str, Any]:
        """The model's arguments, from one row of values or from many."""
        spans = self.spans.items()
        return {a.name: values[..., at if a.role == "list" else at.start] for a, at in spans}

    def build(self, values: Floats) -> Any:
        return self.kind.build(self.kind.cls, **self.arguments(values), **self.settings)

    def data_rows(self, table: Sheet, values: Floats, trusts_labels: bool = True) -> Ints:
        """The rows that are no totals."""
        are_estimates = self.kind.model == "Estimate"
        if are_estimates:
            with np.errstate(all="ignore"):
                values = self._estimates(self.arguments(values))
        elif self.kind.model in ("Normal", "TwoNormals"):  # of which only the sizes add up
            values = values[:, 2::3].sum(axis=1, keepdims=True)
        return table.data_rows(values, are_estimates, trusts_labels)

    def _estimates(self, given: Mapping[str, Floats]) -> Floats:
        """Each row's centre and standard error, and half of the last digit, on one scale."""
        scale = np.log if self.settings.get("log") else np.positive
        first = given["lower" if "lower" in given else "value"]
        digits = next((d for d in range(6) if not (abs(first.round(d) - first) > 1e-12).any()), 6)
        rounding = scale(first + 0.5 / 10**digits) - scale(first)
        if "lower" not in given:
            se = given["se"] if "se" in given else np.sqrt(given["variance"])
            return np.column_stack([scale(first), se, rounding])
        low, high = scale(first), scale(given["upper"])
        z = ndtri(0.5 + self.settings.get("interval_level", 0.95) / 2)
        return np.column_stack([(low + high) / 2, (high - low) / (2 * z), rounding])

    def harmless(self) -> Floats:
        """Two different rows of values that any analysis can take."""
        values = np.empty((2, len(self.sums)))
        for argument, at in self.spans.items():
            values[:, at] = argument.harmless
        values[1, 0] += 1
        return values

    def doubtful(self, values: Floats) -> Bools:
        """Rows that the model is likely to refuse. The model has the last word."""
        doubt = np.zeros(len(values), bool)
        for argument, at in self.spans.items():
            for column in values[:, at].T:
                if argument.role == "positive":
                    doubt |= column <= 0
                elif argument.role != "real":
                    doubt |= (column < 0) | (column != np.floor(column))
                if argument.role == "total":
                    doubt |= values[:, at.start - 1] > column
        return doubt

    def labels(self, table: Sheet, label: str | None) -> list[str]:
        """From columns joined by +. By default, `study` or the first with words, and any year."""
        if label is None:
            others = [name for name in table.columns if name not in self.columns]
            others.sort(key=lambda name: fold(name) not in STUDIES)
            texts = (name for name in others if table.frame[name].dtype == pl.String)
            worded = (name for name in texts if table.frame[name].str.contains(r"\p{L}").any())
            years = [name for name in others if fold(name) == "year"][:1]
            ids = [name for name in others if fold(name) in STUDIES or name == table.columns[0]]
            names = list(dict.fromkeys([*[*islice(worded, 1), *ids][:1], *years]))
        else:
            names = _sum_of(table, label)
        rows = (
            table.frame.select(pl.selectors.by_name(names)).rows() if names else [()] * len(table)
        )
        words = (" ".join(_word(cell) for cell in row if cell is not None) for row in rows)
        return [text or f"line {line}" for text, line in zip(words, table.lines, strict=True)]


def _word(cell: object) -> str:
    """A year that went through a float is shown as a year."""
    return re.sub(r"^(\d{4})\.0$", r"\1", unicodedata.normalize("NFC", str(cell).strip()))


def _sum_of(table: Sheet, text: str) -> list[str]:
    return [table.column(name) for name in ([text] if table.find(text) else text.split("+"))]


def _named(table: Sheet, argument: Argument, text: str) -> Sums:
    if argument.name == "exposure" and text == "1" and not table.find(text):
        return []
    return [
        _sum_of(table, item) for item in (text.split(",") if argument.role == "list" else [text])
    ]


def _found(table: Sheet, argument: Argument) -> Sums:
    """By its own name, or else by an alias."""
    if argument.role == "list" and (names := _numbered(table, argument.name)):
        return [[name] for name in names]
    for text in argument.aliases if argument.role == "list" else (argument.name, *argument.aliases):
        if all(map(table.find, re.split("[,+]", text))):
            has_more_alleles = text.startswith("AA,") and table.find("AC")
            return _alleles(table) if has_more_alleles else _named(table, argument, text)
    return []


def _numbered(table: Sheet, argument: str) -> list[str]:
    """Columns such as counts1, counts_2 or counts[3], in the order of their numbers."""
    pattern = re.compile(rf"{argument}?\W*(\d{{1,9}})\]?")
    found = [(int(m[1]), name) for name in table.columns if (m := pattern.fullmatch(fold(name)))]
    return [name for _, name in sorted(found)]


def _alleles(table: Sheet) -> Sums:
    """AA, AB, BB, AC, BC, CC, and so on for as many alleles as the table has."""
    letters = [c for c in "ABCDEFGHIJKLMNOPQRSTUVWXYZ" if table.find(c + c)]
    letters = sorted({*letters, "C"})
    return [[table.column(a + b)] for i, b in enumerate(letters) for a in letters[: i + 1]]
