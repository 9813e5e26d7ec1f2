"""`sharpnull regression`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from sharpnull.errors import OptionError
from sharpnull.models.formula.files import read_columns, read_numbers
from sharpnull.models.formula.terms import no_effects
from sharpnull.models.gaussian.regression import Regression
from sharpnull.models.glm import GLM, checked_family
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


def regression(
    file: Path,
    formula: str,
    /,
    *,
    null: str | None = None,
    family: str = "gaussian",
    nonlinear: bool = False,
    start: Words = None,
    link: str | None = None,
    trials: str | None = None,
    exposure: str | None = None,
    frequency: str | None = None,
    precision: str | None = None,
    by: str | None = None,
    within: str | None = None,
    groups: Words = None,
    pairs: bool = False,
    against: str | None = None,
    errors: Errors = USUAL_ERRORS,
    reading: Reading = USUAL_READING,
    na: str | None = None,
    options: Options = DEFAULTS,
) -> None:
    """Test a hypothesis about a linear, logistic, count, ordinal or nonlinear regression.

    For the gaussian family, --prior takes the mean, precision, shape and scale of a
    normal-inverse-gamma density, such as 0,0.01,2,1; the default is 1/sigma. For the others it
    is flat, the default, or weak, and --method is rstar, likelihood, wald or quasi.

    Parameters
    ----------
    file
        A CSV, TSV, Excel, Parquet, SPSS, Stata or SAS file.
    formula
        Such as "y ~ x + C(group) + log(dose)". Write a column whose name has spaces with
        underscores.
    null
        A hypothesis such as "x = 0", "Intercept + x = 1" or "sigma > 2". The default is
        that every coefficient but the intercept is 0; with --by, that the means are equal; and
        with --within, that the effect is the same in each subgroup.
    family
        gaussian, binomial, poisson, negative-binomial or ordinal.
    nonlinear
        The formula is a curve, such as "rate ~ vm * conc / (k + conc)", whose parameters are the
        names that no column has. It prints their table, and --plot draws the curve.
    start
        With --nonlinear, starting values such as vm=200 k=0.1. Ordinary curves need none.
    link
        For the binomial family: logit, the default, probit or cloglog.
    trials
        For the binomial family, the column of each row's number of trials.
    exposure
        For counts, the column of each row's exposure, such as person-years.
    frequency
        The column of the number of rows that each stands for.
    precision
        For the gaussian family, the column by which each row's variance is divided.
    by
        Ask about the adjusted means of this column's levels, in place of the coefficients.
    within
        With --by, the column of subgroups. It prints each one's effect, and --plot draws them.
    groups
        With --by, the levels to compare, the first against the second.
    pairs
        With --by, first print every pair of levels, with Tukey's intervals and p-values.
    against
        The same for each level against this one, by Dunnett's method.
    na
        What NA is in a column of categories: a label, or missing.
    """
    if nonlinear:
        others = link, trials, exposure, frequency, precision, by, within, groups, pairs, against
        if any(others) or options.prior or (family, errors) != ("gaussian", USUAL_ERRORS):
            raise OptionError(
                "--nonlinear takes no family, prior, weights, robust errors or --by; drop those"
            )
        _of_curve(file, formula, start or [], null, options, reading)
        return
    if start:
        raise OptionError("--start is for a curve; give --nonlinear too")
    extras = {"trials": trials, "exposure": exposure}
    if is_gaussian := family.lower() in ("gaussian", "normal"):
        for name, value in {"link": link, **extras}.items():
            if value is not None:
                raise OptionError(
                    f"--{name} has no use in a gaussian fit; drop it, or give --family"
                )
        prior = options.gaussian_prior()
    else:
        prior = options.parsed_prior()
        family, link = checked_family(family, link, trials, exposure)
        if precision is not None:
            raise OptionError("--precision is for a gaussian fit; drop it, or give --weights")
    of_means = {"within": within, "groups": groups, "pairs": pairs, "against": against}
    for name in (name for name, value in of_means.items() if value and by is None):
        raise OptionError(f"--{name} is about adjusted means; give --by too")
    extras |= {"frequency": frequency, "precision": precision, **errors.columns()}
    check_outputs([options.plot], [file])
    data = read_columns(file, formula, extras, na=na, **asdict(reading))
    if is_gaussian:
        model: Any = Regression(formula, data, prior, frequency=data.frequency, precision=precision)
    else:
        model = GLM(formula, data, family, link, trials, exposure, prior, frequency=data.frequency)
    model = errors.of(model)
    if by is None:
        analyse(model, no_effects(model.columns) if null is None else null, options)
    else:
        _of_means(model.by(by, within, groups), null, pairs, against, options)


def _of_curve(
    file: Path, formula: str, start: list[str], null: str | None, options: Options, reading: Reading
) -> None:
    from sharpnull.models.nonlinear.curve import names_of
    from sharpnull.models.nonlinear.model import Nonlinear

    try:
        pairs = (word.split("=") for word in " ".join(start).replace(",", " ").split())
        values = {name: float(value) for name, value in pairs}
    except ValueError:
        raise OptionError(f"--start is {' '.join(start)}; write it as in vm=200 k=0.1") from None
    check_outputs([options.plot], [file])
    model = Nonlinear(formula, read_numbers(file, names_of(formula), **asdict(reading)), values)
    analyse_with_summary(model, null, options, model, method=options.method)


def _of_means(
    means: Any, null: str | None, pairs: bool, against: str | None, options: Options
) -> None:
    """A table comes first, unless there are only two means and their contrast says it all."""
    if null is None and means.space.usual:
        null = next(row.hypothesis for row in means.questions() if row.hypothesis)
    null = ("no_interaction" if means.within else "homogeneity") if null is None else null
    if pairs or against or means.within:
        analyse_with_summary(
            means, null, options, method=options.method, pairs=pairs, against=against
        )
    else:
        analyse(means, null, replace(options, summary=options.summary or not means.space.usual))
