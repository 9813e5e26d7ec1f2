"""Counts and samples by group, from a table with one row for each subject."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from sharpnull.display import listed
from sharpnull.errors import DataError, OptionError, shorten, suggest
from sharpnull.model import Model
from sharpnull.numerics import Bools, Ints
from sharpnull.numerics.frequencies import figures_by_group

from .columns import TRUTHS, column_names
from .design import design_of
from .factors import Category, index_of

M = TypeVar("M", bound=Model)
_MOST_LEVELS = 1000  # of a table's rows or columns


class Subjects:
    """The rows that lack no value and belong to the groups that are compared."""

    def __init__(
        self,
        frame: Any,
        outcome: str,
        group: str,
        strata: str | None,
        groups: Sequence[Any] | None,
        frequency: str | None = None,
    ) -> None:
        for role, name in (("outcome", outcome), ("group", group)):
            if not isinstance(name, str):
                raise DataError(f"{role} is {shorten(name)}; give the name of a column")
        is_column = outcome in column_names(frame)
        self.is_declared = outcome.startswith("C(") and not is_column  # to be labels
        if is_column:
            response = f"Q({outcome!r})"
        else:
            response = outcome if self.is_declared else f"I({outcome})"
        extras = {"group": group, "strata": strata, "frequency": frequency}
        design = design_of(f"{response} ~ 1", frame, extras)
        self.frequencies = design.frequencies
        self.outcome, self.names = design.response._replace(name=outcome), (outcome, group, strata)
        self.dropped, self.are_ordered = design.dropped, groups is not None
        self.group = design.extras["group"].groups()
        if len(self.group.levels) == 1:
            raise DataError(
                f"{group} is {shorten(self.group.levels[0])} in every usable row, so there is "
                "nothing to compare; check that column, or for one group use Binomial or Normal"
            )
        if groups is not None:
            self.group = self.group.with_levels(chosen_groups(groups, self.group.levels, group))
        self.kept: Bools = self.group.codes >= 0
        self.strata = design.extras["strata"].groups() if strata else None

    @property
    def is_yes_or_no(self) -> bool:
        """It has two values, or a yes and a no. `yes_or_no` then asks about any that is unclear."""
        values = self.outcome.values
        if isinstance(values, Category):
            meanings = {TRUTHS.get(str(level).strip().lower()) for level in values.levels}
            is_binary = len(values.levels) <= 2 or meanings >= {True, False}
            return is_binary and not self.is_declared
        return bool(np.isin(values, [values.min(), values.max()]).all())

    def _two(self) -> Category:
        """By default the second label is set against the first, as in a regression."""
        levels = self.group.levels
        if len(levels) != 2:
            raise DataError(
                f"{self.names[1]} has {len(levels)} groups ({listed(levels, shorten)}), but two "
                "are compared; name them with groups=(one, other), or for all of them use "
                "Regression (numbers) or Table (counts)"
            )
        return self.group if self.are_ordered else self.group.with_levels(levels[::-1])

    def _in_kept_rows(self, labels: Category) -> Category:
        """Without the labels that only other groups have."""
        return labels._replace(codes=np.where(self.kept, labels.codes, -1)).without_unused()

    def _count(self, *codes: Ints | Bools, shape: tuple[int, ...]) -> Ints:
        flat = np.ravel_multi_index([column[self.kept].astype(int) for column in codes], shape)
        counts = None if self.frequencies is None else self.frequencies[self.kept]
        return np.bincount(flat, counts, np.prod(shape)).astype(np.int64).reshape(shape)

    def _named(self, model: M, levels: list[Any], layout: str) -> M:
        outcome, group, _ = self.names
        source = f"{outcome} by {group}, {layout}"
        if self.dropped:
            rows = "1 row" if self.dropped == 1 else f"{self.dropped:,} rows"
            source += f" ({rows} with missing values dropped)"
        return model.replace(groups=tuple(map(str, levels)), source=source)

    def two_binomials(self, kind: Callable[..., M], prior: Any) -> M:
        group = self._two()
        counts = self._count(group.codes, self.outcome.yes_or_no(), shape=(2, 2))
        x, n = counts[:, 1], counts.sum(axis=1)
        layout = "{} (p1) against {} (p2)".format(*group.levels)
        return self._named(kind(x[0], n[0], x[1], n[1], prior), group.levels, layout)

    def stratified(self, kind: Callable[..., M], prior: Any) -> M:
        assert self.strata is not None
        group, strata = self._two(), self._in_kept_rows(self.strata)
        shape = 2, len(strata.levels), 2
        counts = self._count(group.codes, strata.codes, self.outcome.yes_or_no(), shape=shape)
        x, n = counts[..., 1], counts.sum(axis=2)
        layout = "{} (p1) against {} (p2)".format(*group.levels)
        layout += f", within {self.names[2]} {listed(strata.levels)}"
        return self._named(kind(x[0], n[0], x[1], n[1], prior), group.levels, layout)

    def table(self, kind: Callable[..., M], fixed: Any, prior: Any) -> M:
        rows, columns = self.group, _whole(self._in_kept_rows(self.outcome.groups()))
        for name, labels in zip(self.names, (columns, rows), strict=False):
            if not 2 <= len(labels.levels) <= _MOST_LEVELS:
                raise DataError(
                    f"{name} has {len(labels.levels):,} distinct values, but a table takes 2 to "
                    f"{_MOST_LEVELS:,}; check the column, or pool its values"
                )
        shape = len(rows.levels), len(columns.levels)
        counts = self._count(rows.codes, columns.codes, shape=shape)
        layout = f"with rows {listed(rows.levels)} and columns {listed(columns.levels)}"
        return self._named(kind(counts, fixed, prior), rows.levels, layout)

    def two_normals(self, kind: type[M], prior: Any) -> M:
        group, values = self._two(), self.outcome.numbers()
        layout = "{} (mu1) against {} (mu2)".format(*group.levels)
        make: Any = kind
        members = group.codes == 0, group.codes == 1
        if self.frequencies is None:
            samples: M = make(*(values[rows] for rows in members), prior)
        else:
            samples = make.of_repeats([(values[r], self.frequencies[r]) for r in members], prior)
        return self._named(samples, group.levels, layout)

    def normal_groups(self, make: Callable[..., M], prior: Any) -> M:
        group, values = _whole(self.group), self.outcome.numbers()[self.kept]
        codes, counts = group.codes[self.kept], self.frequencies
        figures = figures_by_group(values, codes, None if counts is None else counts[self.kept])
        return self._named(make(group.levels, figures, prior), group.levels, listed(group.levels))


def _whole(labels: Category) -> Category:
    levels = [int(x) if isinstance(x, float) and x.is_integer() else x for x in labels.levels]
    return labels._replace(levels=levels)


def chosen_groups(groups: Sequence[Any] | None, levels: list[Any], name: str) -> list[Any]:
    """By default all. Of two, the last is set against the first, as a coefficient sets it."""
    if groups is None:
        return levels[::-1] if len(levels) == 2 else levels
    wrong = OptionError(f"groups is {shorten(groups)}; give different labels, as in ('a', 'b')")
    if isinstance(groups, str) or not np.iterable(groups) or len(groups) < 2:
        raise wrong
    chosen = []
    for label in groups:
        try:
            chosen.append(levels[index_of(label, levels)])
        except ValueError:
            remedy = suggest(label, [str(level) for level in levels])
            raise DataError(
                f"{name} has no usable row with the label {shorten(label)}; {remedy}"
            ) from None
    if len(set(chosen)) < len(chosen):
        raise wrong
    return chosen
