"""Times, events, entries and strata, from the columns that a user names."""

import re
from collections.abc import Sequence
from datetime import timedelta
from itertools import filterfalse
from typing import Any

import numpy as np

from sharpnull.errors import DataError, OptionError
from sharpnull.models.formula.columns import (
    Column,
    FileColumns,
    check_columns,
    column_names,
    place_in,
    variables_of,
)
from sharpnull.models.formula.design import Design, parse_model
from sharpnull.models.likelihoods.cox import FollowUp
from sharpnull.models.measurements import is_missing
from sharpnull.numerics import Bools, Floats
from sharpnull.numerics.frequencies import count_below

_TIED = 2.0**-26  # the relative gap within which R's coxph takes times to be equal
_CENSORING = re.compile(r"(?i)cnsr|(?:is_?)?censor(?:ed|ing)?")


def survival_columns(
    event: str, entry: str | None, strata: str | Sequence[str] | None
) -> dict[str, str | None]:
    """The columns beside the formula's, by their role."""
    if event is None:
        raise OptionError("event is None; name the column that says if each event was seen")
    names: Any = strata if isinstance(strata, list | tuple) else [strata]
    roles = {f"strata[{k}]" if names[1:] else "strata": name for k, name in enumerate(names)}
    return {"event": event, "entry": entry, **roles}


def _strata(design: Design) -> list[Column]:
    return [column for role, column in design.extras.items() if role.startswith("strata")]


def with_days(data: Any, text: str, extras: dict[str, str | None]) -> tuple[Any, str]:
    """The data, with any durations among the times as days; and words that say so."""
    names = column_names(data)
    formula, roles = parse_model(text, names, extras)
    timed = variables_of([formula.response, *(roles[r] for r in roles if r == "entry")])
    check_columns(data, timed)
    days = {name: found for name in timed if (found := _days(name, data[name])) is not None}
    if not days:
        return data, ""
    if others := [name for name in timed if name not in days]:
        raise DataError(
            f"{next(iter(days))} holds durations, but {others[0]} does not, so its unit is "
            "unknown; make both durations, or both numbers"
        )
    return FileColumns({name: data[name] for name in names} | days, place_in(data)), "; in days"


def _days(name: str, given: Any) -> Floats | None:
    """None unless they are durations."""
    items = given if np.iterable(given) else ()
    if not isinstance(next(filterfalse(is_missing, items), 0), timedelta | np.timedelta64):
        return None
    try:
        if (values := np.asarray(given)).dtype.kind != "m":
            values = np.array([None if is_missing(x) else x for x in given], "timedelta64[us]")
        return values / np.timedelta64(1, "D")
    except (TypeError, ValueError):
        raise DataError(f"not all of {name} is a number of days; convert it to numbers") from None


def _tied(times: Floats, entries: Floats | None) -> tuple[Floats, Floats | None]:
    """Times that differ only by rounding, made equal. Among very many, chance gaps are spared."""
    known = np.unique(times if entries is None else np.append(times, entries))
    tolerance = np.clip(0.1 / len(known) ** 2, 1e-13, _TIED)
    is_first = np.diff(known, prepend=-np.inf) > tolerance * (known + 1e-4 * np.median(known))
    if is_first.all():
        return times, entries
    firsts = known[is_first]

    def earliest(values: Floats) -> Floats:
        return firsts[firsts.searchsorted(values, "right") - 1]

    return earliest(times), None if entries is None else earliest(entries)


def follow_up_of(design: Design, takes_logs: bool) -> FollowUp:
    response, event = design.response, design.extras["event"]
    times, formula = response.numbers(), design.coding.formula
    if set(formula.response.variables) <= set(variables_of(formula.factors)):
        raise DataError(
            f"the predictors use {response.name}, which is not known until a subject's follow-up "
            "ends, so they would seem to predict it; for an effect that changes with time, split "
            "each subject into rows, give entry=, and use that column"
        )
    if _CENSORING.fullmatch(event.name):
        raise DataError(
            f"{event.name} may be 1 where the time is censored, as in CDISC's data; say which "
            f'code is the event, as in "{event.name} == 0" or "{event.name} == 1"'
        )
    events = event.yes_or_no(f'recode it, or give a comparison such as "{event.name} == 2"')
    response.require(times >= 0, "a time cannot be negative; correct it, or drop that row")
    if takes_logs:
        response.require(times > 0, 'this family needs times above 0; correct it, or use "cox"')
    if not events.any():
        raise DataError(
            f"{event.name} shows no event in any of the {design.size:,} rows, so nothing can be "
            "fitted; check its coding, in which 1 is an event and 0 is censored"
        )
    entries = strata = None
    if column := design.extras.get("entry"):
        entries = column.numbers()
        column.require(entries >= 0, "a time cannot be negative; correct it, or drop that row")
    if not takes_logs:
        times, entries = _tied(times, entries)
    if column and entries is not None:
        column.require(entries < times, f"entry must come before {response.name}; drop that row")
    for column in _strata(design):
        codes = column.groups().codes
        if strata is not None:
            codes = np.unique(strata * len(codes) + codes, return_inverse=True)[1]
        strata = codes.astype(np.intp, copy=False)
    return FollowUp(times, events, entries, strata, design.frequencies)


def continues_rows(times: Floats, events: Bools, entries: Floats) -> bool:
    """Whether the late entries are, by their times, later rows of the same subjects."""
    late, counts = np.unique(entries[entries > entries.min()], return_counts=True)

    def matched(ends: Floats) -> float:
        there = count_below(ends, None, late, "right") - count_below(ends, None, late, "left")
        return float(np.minimum(counts, there).sum() / counts.sum())

    return bool(len(late)) and (matched(times[~events]) >= 0.5 or matched(times) == 1)


def described(design: Design, follow_up: FollowUp) -> str:
    count = follow_up.event_count
    parts = [design.describe(), f"{count:,} event{'s' * (count > 1)}"]
    if follow_up.strata is not None:
        parts.append(f"stratified by {' and '.join(column.name for column in _strata(design))}")
    if follow_up.entries is not None:
        parts.append(f"at risk from {design.extras['entry'].name}")
    return "; ".join(parts)
