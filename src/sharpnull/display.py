"""How results show themselves. Terminal, notebook and JSON share one field list."""

import math
import sys
import textwrap
import threading
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from html import escape
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from sharpnull.errors import OptionError
from sharpnull.pickling import Portable

if TYPE_CHECKING:
    import polars as pl

    from sharpnull.model import Model

WIDTH = 79
_LONGEST_LINE = 88  # of a note that is not wrapped
SHOWN_ROWS = 6
MOST_MARKED_ROWS = 10_000
_BAR = 30  # characters

T = TypeVar("T")
_bar = threading.Lock()  # one at a time


class _Limits(NamedTuple):
    lower: Any
    upper: Any


class Interval(_Limits):
    """A (lower, upper) named tuple.

    It also declares a bounded parameter of a `Density`, which may have a `shape`.

    Parameters
    ----------
    lower, upper : float or array_like
        The ends, which may be infinite.
    shape : int or tuple of int
        That of an array of bounded parameters. The default is one.

    See Also
    --------
    Density : A model whose parameters are declared so.

    Examples
    --------
    >>> import numpy as np, sharpnull as sn
    >>> round(sn.confidence(sn.Binomial(67, 101)).interval(0.9).upper, 3)
    0.737
    >>> sn.Density(lambda p: 14 * np.log(p), {"p": sn.Interval(0, 1)}).parameters
    ('p',)
    """

    shape: int | tuple[int, ...] = ()

    def __new__(cls, lower: Any, upper: Any, shape: int | tuple[int, ...] = ()) -> Self:
        interval = super().__new__(cls, lower, upper)
        interval.shape = shape
        return interval


class Header(list[str]):
    """A first row that names the columns."""

    right: Collection[int] = ()  # the columns that are set flush right


class Text(str):
    """Text that a prompt or a notebook shows as `print` does."""

    __repr__ = str.__str__


class Remarks(NamedTuple):
    """Rows and sentences to add to a report."""

    rows: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()


class Report(NamedTuple):
    """A title, a table whose first column labels the rows, and sentences."""

    title: str
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    explanation: Remarks = Remarks()  # details and lessons, which are shown only on request

    def explained(self) -> "Report":
        rows, notes = self.explanation
        return Report(self.title, [*self.rows, *rows], [*self.notes, *notes])

    @property
    def header(self) -> Header | None:
        return self.rows[0] if self.rows and isinstance(self.rows[0], Header) else None

    def text(self) -> str:
        right = self.header.right if self.header else ()
        widths: dict[int, int] = defaultdict(int)
        for row in self.rows:
            for i, cell in enumerate(row):
                if i in right or i + 1 < len(row):  # a last cell may run over other columns
                    widths[i] = max(widths[i], len(cell))
        lines = [self.title]
        for row in self.rows:
            cells = [
                f"{cell:{'>' if i in right else '<'}{widths[i] or ''}}"
                for i, cell in enumerate(row)
            ]
            lines.append("  ".join(["", *cells]).rstrip())
        for note in self.notes:
            lines += ["", wrap(note) if len(note) > _LONGEST_LINE else note]
        return "\n".join(lines)

    def marked_up(self, language: str) -> str:
        """As "markdown" or "latex"."""
        from sharpnull import markup

        write = markup.latex if language == "latex" else markup.markdown
        header, right = self.header, self.header.right if self.header else ()
        return write(self.title, header, self.rows[bool(header) :], self.notes, right)

    def html(self) -> str:
        span, right = max(map(len, self.rows)), self.header.right if self.header else ()
        rows = ""
        for row in self.rows:
            tag, cells = "th" if isinstance(row, Header) else "td", ""
            for i, cell in enumerate(row):
                side = "right;white-space:nowrap" if i in right else "left"
                columns = span - i if i + 1 == len(row) else 1
                style = f"text-align:{side};padding:0.2em 0.6em"
                cells += f'<{tag} style="{style}" colspan="{columns}">{escape(cell)}</{tag}>'
            rows += f"<tr>{cells}</tr>"
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        return f"<div><b>{escape(self.title)}</b><table>{rows}</table>{notes}</div>"


class Result(Portable, ABC):
    """A verb's answer. For an array of tables, the numeric fields are arrays."""

    fields: ClassVar[tuple[str, ...]]
    model: "Model"  # a result that is of no model has its own `shape`
    shows_every_row = False  # of an array, and not just the first few

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array of tables; () for one table."""
        return self.model.shape

    @abstractmethod
    def report(self) -> Report:
        """What `print` and a notebook show."""

    @property
    def unanswered(self) -> dict[int, str]:
        """For an array, the reason for each row whose numbers are nan, as it has no answer."""
        return dict(getattr(getattr(self, "model", None), "unanswered", {}))

    @property
    def outcome(self) -> list[Any]:
        """For a regression of many outcomes, that of each row."""
        return list(getattr(getattr(self, "model", None), "row_names", ()))

    def _marked_report(self) -> Report:
        report, rows, names = self.report(), defaultdict[str, dict[Any, None]](dict), self.outcome
        for row, reason in sorted(self.unanswered.items()):
            rows[reason][names[row] if names else row] = None
        where = "for outcome" if names else "in row"
        notes = [
            f"No answer {where}{'s' * (len(at) > 1)} {listed(list(at))}: {reason}."
            for reason, at in rows.items()
        ]
        return report._replace(notes=[*notes, *report.notes])

    def explain(self) -> str:
        """The printed answer with the details that it leaves out, and how to read it."""
        return Text(self._marked_report().explained().text())

    def field(self, name: str) -> Any:
        return getattr(self, name)

    def to_dict(self) -> dict[str, Any]:
        """The fields by name, as plain Python numbers, text, lists and dicts."""
        found = {name: _plain(self.field(name)) for name in self.fields} | self._source()
        found = {"outcome": names} | found if (names := self.outcome) else found
        return found | ({"unanswered": self.unanswered} if self.unanswered else {})

    def _source(self) -> dict[str, str]:
        """Which group is set against which, if the data named them."""
        source = getattr(getattr(self, "model", None), "source", "")
        return {"source": source} if isinstance(source, str) and source else {}

    def whole_report(self) -> Report:
        """With every row of an array."""
        check_marked_rows(math.prod(self.shape), "use to_frame()")
        whole = copy(self)
        whole.shows_every_row = True
        return whole._marked_report()

    def to_markdown(self) -> str:
        """The printed table, with every row, as Markdown. Names and labels stay plain text."""
        return self.whole_report().marked_up("markdown")

    def to_latex(self) -> str:
        """The printed table, with every row, as LaTeX that needs no package."""
        return self.whole_report().marked_up("latex")

    def to_frame(self) -> "pl.DataFrame":
        """A polars frame with one row a table, and a column for each simple field."""
        import polars as pl

        # No query is run, since one may hang in a forked worker.
        columns = {"outcome": pl.Series(names, strict=False)} if (names := self.outcome) else {}
        for name, value in ({key: self.field(key) for key in self.fields} | self._source()).items():
            if isinstance(value, np.ndarray):
                columns[name] = pl.Series(value.ravel())
            elif not isinstance(value, Mapping | list | tuple):
                columns[name] = pl.Series([_plain(value)]).new_from_index(0, math.prod(self.shape))
        if reasons := self.unanswered:
            by_row = [*map(reasons.get, range(math.prod(self.shape)))]
            columns["unanswered"] = pl.Series(by_row, dtype=pl.String)
        return pl.DataFrame(columns)

    def preview(self, **columns: Any) -> list[list[str]]:
        """The first rows of an array result, under a header."""
        size, names = math.prod(self.shape), self.outcome
        rows: list[list[str]] = [Header(["outcome" if names else "row", *columns])]
        shown = size if self.shows_every_row else min(size, SHOWN_ROWS)
        for i in range(shown):
            cells = (show(np.ravel(c)[i]) for c in columns.values())
            rows.append([str(names[i] if names else i), *cells])
        if size > shown:
            rows.append(["...", f"{size:,} rows in all; see to_frame()"])
        return rows

    def __repr__(self) -> str:
        return self._marked_report().text()

    def _repr_html_(self) -> str:
        return self._marked_report().html()


def check_marked_rows(size: int, remedy: str) -> None:
    if size > MOST_MARKED_ROWS:
        raise OptionError(
            f"this result has {size:,} rows, past the limit of {MOST_MARKED_ROWS:,} for a "
            f"table in a document; {remedy}"
        )


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def progress(items: Iterable[T], label: str, total: float | None = None) -> Iterator[T]:
    """The items, with a bar in a terminal or a notebook once they have taken a second."""
    rest, start = enumerate(items, 1), time.monotonic()
    is_watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    for _, item in rest:
        yield item
        if is_watched and time.monotonic() - start > 1 and _bar.acquire(blocking=False):
            try:
                yield from _with_bar(rest, label, total)
            finally:
                _bar.release()


def in_parts(count: int, size: int, label: str) -> Iterator[slice]:
    """Slices of so many items, `size` at a time, with that bar."""
    starts = range(0, count, size)
    return (slice(at, at + size) for at in progress(starts, label, len(starts)))


def _with_bar(items: Iterator[tuple[int, T]], label: str, total: float | None) -> Iterator[T]:
    """It uses only carriage returns, which notebooks understand too."""
    line, shown = "", 0.0
    try:
        for done, item in items:
            if time.monotonic() - shown > 0.1:
                share = min((done - 1) / total, 1) if total else 0
                bar = f"[{'#' * round(_BAR * share):{_BAR}}] {share:4.0%}" if total else f"{done:,}"
                line, shown = f"{label} {bar}", time.monotonic()
                print(f"\r{line}", end="", file=sys.stderr, flush=True)
            yield item
    finally:
        print(f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)


def wrap(sentences: str) -> str:
    return textwrap.fill(sentences, WIDTH, break_on_hyphens=False)


def listed(items: Sequence[T], text: Callable[[T], str] = str) -> str:
    """The first few items with commas between them, and dots for any others."""
    shown = ", ".join(map(text, items[:SHOWN_ROWS]))
    return f"{shown}, ..." if len(items) > SHOWN_ROWS else shown


def any_of(words: Sequence[str]) -> str:
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def by_group(parts: Sequence[str]) -> str:
    """One description a group, or just one if they are all the same."""
    alike = len(parts) > 1 and len(set(parts)) == 1
    return f"{parts[0]} for each group" if alike else " and ".join(parts)


def show(value: Any) -> str:
    """A number or a short array, to four digits."""
    if isinstance(value, str):
        return value
    if np.ndim(value):
        return f"[{listed(value, show)}]"
    if math.isnan(value):
        return "undefined"
    return f"{value:.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def show_log(log_value: float) -> str:
    """A positive number from its log, to three digits, also beyond the range of a float."""
    if 700 < abs(log_value) < math.inf:
        exponent, digits = divmod(log_value / math.log(10), 1)
        carry = round(10**digits, 2) >= 10
        return f"{10 ** (digits - carry):.3g}e{exponent + carry:.0f}"
    return f"{math.exp(log_value):.3g}"


def show_estimate(log_value: float, error: float) -> str:
    """A sampled probability. One that no draw supports is a bound of three errors."""
    if math.exp(log_value) <= error * (1 + 1e-9):
        return f"under {3 * error:.1g}"
    return f"{show_probability(log_value)} ± {error:.2g}"


def show_probability(log_value: float) -> str:
    """The same for a probability, which is not 1 if it only rounds to that."""
    text = show_log(log_value)
    return ">0.999" if text == "1" and log_value < -1e-12 else text
