"""`sharpnull survival`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from sharpnull.errors import OptionError
from sharpnull.model import Model
from sharpnull.models.formula.files import read_columns
from sharpnull.models.formula.terms import no_effects
from sharpnull.models.survival.follow_up import survival_columns
from sharpnull.models.survival.kaplan_meier import KaplanMeier
from sharpnull.models.survival.model import Survival
from sharpnull.tables.output import check_outputs

from .analysis import (
    DEFAULTS,
    USUAL_ERRORS,
    USUAL_READING,
    Errors,
    Options,
    Reading,
    Words,
    analyse,
    analyse_with_summary,
)


def survival(
    file: Path,
    formula: str,
    /,
    *,
    event: str,
    null: str | None = None,
    family: str = "cox",
    entry: str | None = None,
    strata: list[str] | None = None,
    ties: str = "efron",
    curves: bool = False,
    at: float | None = None,
    restricted_mean: float | None = None,
    groups: Words = None,
    frequency: str | None = None,
    errors: Errors = USUAL_ERRORS,
    reading: Reading = USUAL_READING,
    na: str | None = None,
    options: Options = DEFAULTS,
) -> None:
    """Test a hypothesis about censored times, by a regression or by their curves.

    --prior is flat, the default, or weak. --method is rstar, likelihood or wald.

    Parameters
    ----------
    file
        A CSV, TSV, Excel, Parquet, SPSS, Stata or SAS file.
    formula
        With the time as the response, such as "months ~ arm + age".
    event
        The column that is 1 or yes where the event was seen, and 0 or no where the time is
        censored. For another coding, give a comparison such as "status == 2".
    null
        A hypothesis such as "arm = 0" or "exp(arm) >= 1.3". The default is that every
        coefficient but the intercept is 0. For cox, "proportional_hazards" tests that assumption.
    family
        cox, weibull, exponential or lognormal.
    entry
        The column of the times after which each subject is at risk.
    strata
        For cox, the column whose levels have their own baseline hazards. Repeat it to cross
        several columns.
    ties
        For cox, the rule for tied events: efron, or breslow as in SAS and Stata.
    curves
        Give Kaplan and Meier's curves of one column of groups: their medians and the log-rank
        test. --plot draws them.
    at
        Compare the curves' survival at this time. It implies --curves.
    restricted_mean
        Compare the mean time survived up to this one. It implies --curves.
    groups
        With --curves, the levels to compare, the first against the second.
    frequency
        The column of the number of rows that each stands for.
    na
        What NA is in a column of categories: a label, or missing.
    """
    check_outputs([options.plot], [file])
    extras = survival_columns(event, entry, strata) | {"frequency": frequency, **errors.columns()}
    if curves := curves or at is not None or restricted_mean is not None:
        is_plain = (family, ties, errors, options.prior) == ("cox", "efron", USUAL_ERRORS, None)
        if not is_plain or None not in (at, restricted_mean):
            raise OptionError(
                "curves take no --family, --ties, --prior or robust errors, and only one of --at "
                "and --restricted-mean; drop the others"
            )
    elif groups:
        raise OptionError("--groups is about curves; give --curves too")
    data = read_columns(file, formula, extras, na=na, **asdict(reading))
    if curves:
        given: Any = {"groups": groups, "frequency": data.frequency}
        drawn = KaplanMeier(formula, data, event, entry, strata, **given)
        asked = drawn if at is None else drawn.at(at)
        means = None if restricted_mean is None else drawn.restricted_mean(restricted_mean)
        _of_curves(drawn, means or asked, null, options)
        return
    prior = options.parsed_prior()
    fit = Survival(
        formula, data, event, family, entry, strata, prior, frequency=data.frequency, ties=ties
    )
    model = errors.of(fit)
    analyse(model, no_effects(model.columns) if null is None else null, options)


def _of_curves(curves: KaplanMeier, model: Model, null: str | None, options: Options) -> None:
    """A table of the estimates comes first. One curve has no hypothesis unless it is given."""
    if null is None and len(curves.groups) > 1:
        null = "difference = 0" if model is not curves and model.space.usual else "homogeneity"
    analyse_with_summary(model, null, options, curves, method=None if null else options.method)
