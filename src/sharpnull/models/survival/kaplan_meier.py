"""Kaplan and Meier's curves of groups."""

import math
from collections.abc import Sequence
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from sharpnull.display import listed, show
from sharpnull.distributions.pivots import Pivoted, choose
from sharpnull.distributions.scales import POSITIVE
from sharpnull.errors import DataError, OptionError, UnsupportedError, check_share, shorten
from sharpnull.general.summaries import Question
from sharpnull.hypothesis.expression import variable
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.model import Immutable, Model
from sharpnull.models.estimate.groups import GroupSpace
from sharpnull.models.formula.columns import column_names
from sharpnull.models.formula.design import design_of, parse_model
from sharpnull.models.formula.parse import refuse
from sharpnull.models.formula.subjects import chosen_groups
from sharpnull.numerics import Bools, Floats

from .curves import Curve, MedianPivot
from .estimates import LogRank, Medians, RestrictedMeans, SurvivalAt
from .follow_up import described, follow_up_of, survival_columns, with_days
from .model import Survival

if TYPE_CHECKING:
    import polars as pl

MAX_GROUPS = 50
_MOST_UNSEEN = 3  # events, as a few may precede a group's first entry by chance


class KaplanMeier(Immutable):
    """The survival curve of each group. The parameters are `median[level]`.

    Two groups add the `ratio` and `difference` of their medians. The hypothesis `homogeneity` is
    that the whole curves are equal, and gets the log-rank test. `plot` draws the curves.

    Parameters
    ----------
    formula : str
        The time and the column of groups, as in "months ~ arm"; or "months ~ 1" for one curve.
    data : DataFrame or dict
        Rows that lack a value which the model needs are dropped, and counted in `dropped`.
    event : str
        As for `Survival`.
    entry : str, optional
        The column of the times after which each subject is at risk.
    strata : str or list of str, optional
        The columns within whose levels the log-rank test compares the groups.
    groups : sequence, optional
        The levels to compare, the first against the second. By default all, and of two, the one
        that sorts last against the other.
    frequency : str, optional
        The column of the number of rows that each stands for.

    Attributes
    ----------
    groups : tuple of str
        The levels, in order. A single curve is called "all".
    n, dropped, events : int
        The rows used, the others, and the events seen.

    Methods
    -------
    at(time)
        The model of `survival[level]` then, with the `difference` and `ratio` of two.
    restricted_mean(time)
        The model of `mean[level]`, the time survived up to then, with the `difference` of two.
    to_frame(level=0.95)
        Each step of each curve, with its limits.

    Raises
    ------
    DataError
        If a time is negative, the events are not yes or no, or there are none.

    See Also
    --------
    Survival : For a hazard ratio, or to adjust for other columns.

    References
    ----------
    Therneau and Grambsch (2000). Modeling Survival Data: Extending the Cox Model.

    Examples
    --------
    >>> import sharpnull as sn
    >>> trial = {"weeks": [3, 5, 6, 8, 11, 12, 7, 10, 15, 19], "relapsed": [1, 1, 1, 1, 0] * 2}
    >>> curve = sn.KaplanMeier("weeks ~ 1", trial, event="relapsed")
    >>> round(sn.confidence(curve).estimate), round(curve.at(7).value, 2)
    (9, 0.6)
    """

    space: GroupSpace
    can_be_part = False

    def __init__(
        self,
        formula: str,
        data: Any,
        event: str,
        entry: str | None = None,
        strata: str | Sequence[str] | None = None,
        *,
        groups: Sequence[Any] | None = None,
        frequency: str | None = None,
    ) -> None:
        extras = survival_columns(event, entry, strata) | {"frequency": frequency}
        data, unit = with_days(data, formula, extras)
        one_curve, group = split_formula(formula, column_names(data), extras)
        if group is None and (strata is not None or groups is not None):
            raise OptionError("one curve has no groups to compare; drop strata and groups")
        design = design_of(one_curve, data, extras | {"group": group})
        follow_up, codes = follow_up_of(design, False), np.zeros(len(design.rows), int)
        levels: list[Any] = ["all"]
        text = described(design, follow_up).replace(one_curve, formula.strip(), 1) + unit
        if group is not None:
            labels = design.extras["group"].groups()
            levels = chosen_groups(groups, labels.levels, group)
            if len(levels) > MAX_GROUPS:
                raise DataError(
                    f"{group} has {len(levels):,} distinct values, but there may be "
                    f"{MAX_GROUPS} curves; group them, as in I({group} > 60), or use Survival"
                )
            codes = labels.with_levels(levels).codes
            if len(levels) < len(labels.levels):
                follow_up, codes = follow_up.of(np.flatnonzero(codes >= 0)), codes[codes >= 0]
                text += f"; only {listed(levels)} are used"
        self.codes, self.groups = codes, tuple(map(str, levels))
        members = (np.flatnonzero(self.codes == at) for at in range(len(self.groups)))
        self.follow_up, self.curves = follow_up, [Curve(follow_up.of(rows)) for rows in members]
        self.n, self.events = int(sum(curve.size for curve in self.curves)), follow_up.event_count
        self.dropped, self._described = design.dropped, text
        self.space, self.time_name, self.group_name = self._space(), design.response.name, group

    def _space(self) -> GroupSpace:
        return GroupSpace("median", self.groups, POSITIVE, ("ratio", "difference"))

    def describe(self) -> str:
        return self._described

    @property
    def layout(self) -> str:
        """Which group is set against which, in words."""
        return " ({} against {})".format(*self.groups) if len(self.groups) == 2 else ""

    def subject(self, label: str) -> str:
        return f"the group {label}" if len(self.groups) > 1 else "the curve"

    def check_unbroken(self, time: float = math.inf) -> None:
        for label, curve in zip(self.groups, self.curves, strict=True):
            if curve.gap is not None and curve.gap <= time:
                raise UnsupportedError(
                    f"in {self.subject(label)} all at risk fail at {show(curve.gap)}, before "
                    "others enter, so no curve spans that time",
                    "a later start, to which you raise each earlier entry",
                )
        for label, unseen in zip(self.groups, self._unseen, strict=True):
            if unseen <= time:
                raise UnsupportedError(
                    f"in {self.subject(label)} nobody is at risk at {show(unseen)}, while other "
                    "groups have events, so its curve would count that time as survived",
                    "a later start, at which every group has entered; raise each earlier entry "
                    "to it, and drop those who left before",
                )

    @cached_property
    def _unseen(self) -> Floats:
        """By group, the time by which the others' events that it had nobody to show are many."""
        found = np.full(len(self.curves), np.nan)
        if self.follow_up.entries is None:
            return found
        times = np.concatenate([curve.times for curve in self.curves])
        order = times.argsort()
        times, deaths = times[order], np.concatenate([c.deaths for c in self.curves])[order]
        for at, curve in enumerate(self.curves):
            missed = (deaths * ((curve.number_at(times) == 0) & (times < curve.last))).cumsum()
            if missed[-1:].sum() > _MOST_UNSEEN:
                found[at] = times[(missed > _MOST_UNSEEN).argmax()]
        return found

    def _checked(self, time: Any) -> float:
        if isinstance(time, bool) or not (isinstance(time, Real) and 0 < float(time) < math.inf):
            raise OptionError(f"the time is {shorten(time)}; give one number above 0")
        time = float(time)
        for label, curve in zip(self.groups, self.curves, strict=True):
            if time > curve.last and curve.survival[-1:].min(initial=1) > 0:
                raise OptionError(
                    f"the time is {show(time)}, but the follow-up of {self.subject(label)} ends at "
                    f"{curve.last:.10g}; give a time up to then"
                )
        if time > (last := max(curve.last for curve in self.curves)):
            raise OptionError(f"the time is {show(time)}, but all follow-up ends at {last:.10g}")
        self.check_unbroken(time)
        return time

    def at(self, time: float) -> SurvivalAt:
        """The chance of surviving past a time. Its limits are on the log-log scale.

        Parameters
        ----------
        time : float
            Within each group's follow-up.

        Returns
        -------
        Estimate
            Of `survival[level]`, with the `difference` and `ratio` of two.
        """
        return SurvivalAt(self, self._checked(time))

    def restricted_mean(self, time: float) -> RestrictedMeans:
        """The mean time survived up to a time, which needs no proportional hazards.

        Parameters
        ----------
        time : float
            Within each group's follow-up, unless its curve has reached 0.

        Returns
        -------
        Estimate
            Of `mean[level]`, with the `difference` of two.
        """
        return RestrictedMeans(self, self._checked(time))

    def to_frame(self, level: float = 0.95) -> "pl.DataFrame":
        """A polars frame with a row for each event time of each group.

        Parameters
        ----------
        level : float
            Of the pointwise limits, which are null where the curve is 0.

        Returns
        -------
        DataFrame
            With `group`, `time`, `at_risk`, `events`, `survival`, `lower` and `upper`.
        """
        import polars as pl

        self.check_unbroken()
        names, frames = ["time", "at_risk", "events", "survival", "lower", "upper"], []
        for label, curve in zip(self.groups, self.curves, strict=True):
            counts = curve.at_risk.astype(np.int64), curve.deaths.astype(np.int64)
            values = curve.times, *counts, curve.survival, *curve.band(check_share("level", level))
            frame = pl.DataFrame(dict(zip(names, values, strict=True)), nan_to_null=True)
            labels = pl.Series("group", [label] * len(frame), pl.String)
            frames.append(frame.insert_column(0, labels))
        return pl.concat(frames)

    def cox(self) -> Survival:
        """Cox's model of the same groups, whose term is `group`."""
        columns = {"group": self.codes} | self.follow_up._asdict()
        data = {name: column for name, column in columns.items() if column is not None}
        entry, strata, frequency = (
            name if name in data else None for name in ("entries", "strata", "frequencies")
        )
        return Survival(
            "times ~ C(group)", data, "events", "cox", entry, strata, frequency=frequency
        )

    # Which model answers

    @cached_property
    def log_limits(self) -> Floats:
        """By group: the logs of the median's lower 95% limit, itself, and its upper limit."""
        rows = []
        for curve in self.curves:
            pivot = MedianPivot(curve)
            low, high = np.ravel(pivot.central(pivot.data, 0.05))
            rows.append([low, math.log(curve.median) if curve.median else -math.inf, high])
        return np.transpose(rows)

    @cached_property
    def is_bounded(self) -> Bools:
        is_whole = np.array([curve.gap is None for curve in self.curves]) & np.isnan(self._unseen)
        limits = self.log_limits
        return np.isfinite(limits).all(axis=0) & (limits[0] < limits[2]) & is_whole

    @cached_property
    def medians(self) -> GroupSpace:
        """The space without `homogeneity`, which is about more than the medians."""
        space = self._space()
        space.named.clear()
        return space

    @cached_property
    def _medians(self) -> Medians:
        return Medians(self)

    @cached_property
    def _log_rank(self) -> LogRank:
        return LogRank(self)

    def submodel(self, columns: frozenset[int]) -> Model:
        return self._medians if self.is_bounded[sorted(columns)].all() else self

    def submodel_for(self, hypothesis: Hypothesis) -> Model:
        if hypothesis.name:
            return self._log_rank
        if any(clause.names for clause in hypothesis.clauses):
            raise UnsupportedError("homogeneity is about the whole curves, so it stands alone")
        return self.submodel(hypothesis.columns)

    def questions(self) -> list[Question]:
        """The medians are estimated, and it is the curves that are tested."""
        count = len(self.groups)
        rows = self.space.questions()[:count]
        return rows + [Question(name, None, name) for name in self.space.named]

    def caveats(self, columns: frozenset[int]) -> list[str]:
        asked = [(self.groups[at], self.curves[at]) for at in sorted(columns)]
        return [
            f"The median of {self.subject(label)} is not reached: over half survive its "
            f"follow-up of {show(curve.last)}. Use at() or restricted_mean() (--at, "
            "--restricted-mean)."
            for label, curve in asked
            if curve.median == math.inf
        ]

    # What is left for a median that the data do not bound

    def pivot(self, quantity: Quantity, method: str | None) -> Pivoted:
        if quantity.base != variable(column := min(quantity.base.columns)):
            raise self._unbounded()
        choose(method, [MedianPivot.method], "a median")
        self.check_unbroken()
        return Pivoted(MedianPivot(self.curves[column]), lambda: self.log_limits[1, [column]])

    def log_likelihood_at(self, theta: Floats) -> Floats:
        if not self.is_bounded.all():
            raise self._unbounded()
        return self._medians.log_likelihood_at(theta)

    def log_prior_at(self, theta: Floats) -> Floats:
        return self._medians.log_prior_at(theta)

    def _unbounded(self) -> UnsupportedError:
        self.check_unbroken()
        label = self.groups[self.is_bounded.argmin()]
        return UnsupportedError(
            f"the median of {self.subject(label)} is not reached, or its limits are not, or they "
            "are one time",
            "at() or restricted_mean()",
        )


def split_formula(
    formula: str, available: Sequence[str], extras: dict[str, str | None]
) -> tuple[str, str | None]:
    """The formula of one curve, and the column of groups."""
    parsed = parse_model(formula, available, extras)[0]
    if len(parsed.factors) > 1:
        rule = "curves are of one column of groups; join those into one, or give the rest as strata"
        raise refuse(formula, rule)
    group = parsed.factors[0] if parsed.factors else None
    if group and set(parsed.response.variables) <= set(group.variables):
        raise refuse(formula, "its groups use the time itself, which is not known at the start")
    one_curve = f"{formula.partition('~')[0].strip()} ~ 1"
    return one_curve, (group.column or group.name) if group else None
