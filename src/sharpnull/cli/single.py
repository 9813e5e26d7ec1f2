"""The commands that hand their few arguments to one model. Each loads only its own."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import sharpnull as sn
from sharpnull.errors import OptionError
from sharpnull.hypothesis.parse import names_in

from .analysis import DEFAULTS, USUAL_READING, Options, Reading, analyse
from .registry import KINDS


def binomial(x: float, n: float, /, *, null: str = "0.5", options: Options = DEFAULTS) -> None:
    """Test one proportion.

    Parameters
    ----------
    x
        The number of successes.
    n
        The number of trials.
    null
        A value of p, or a hypothesis such as "p <= 0.5" or "odds = 2".
    """
    is_value = not any(sign in null for sign in "=<>≤≥≠")
    model = sn.Binomial(x, n, options.parsed_prior())
    analyse(model, f"p = {null}" if is_value else null, options)


def proportions(
    x1: float,
    n1: float,
    x2: float,
    n2: float,
    /,
    *,
    null: str = "p1 = p2",
    options: Options = DEFAULTS,
) -> None:
    """Compare two proportions.

    Parameters
    ----------
    x1
        The successes in the first group.
    n1
        The size of the first group.
    x2
        The successes in the second group.
    n2
        The size of the second group.
    null
        A hypothesis on p1, p2, odds_ratio, risk_ratio or risk_difference.
    """
    analyse(sn.TwoBinomials(x1, n1, x2, n2, options.parsed_prior()), null, options)


def estimate(
    value: float | None = None,
    se: float | None = None,
    /,
    *,
    interval: tuple[float, float] | None = None,
    interval_level: float | None = None,
    log: bool = False,
    df: float | None = None,
    null: str | None = None,
    options: Options = DEFAULTS,
) -> None:
    """Test a published estimate, from its standard error or its confidence interval.

    For example: sharpnull estimate 0.79 --interval 0.65 0.95 --log

    Parameters
    ----------
    value
        The estimate. With --interval it may be left out.
    se
        Its standard error, or with --log that of its log.
    interval
        Its lower and upper confidence limits.
    interval_level
        Their level, 0.95 by default.
    log
        It is a ratio, such as an odds, risk or hazard ratio, and is normal in its log.
    df
        The degrees of freedom, if it comes from a t test.
    null
        A value of theta, or a hypothesis such as "theta <= 0.2". The default is 0, or 1 for a
        ratio.
    """
    if options.prior is not None:
        raise OptionError("an estimate has a flat prior; drop --prior, or give --effect")
    if interval is not None and se is None:
        level = 0.95 if interval_level is None else interval_level
        model = sn.Estimate.from_interval(*interval, level, log, estimate=value, df=df)
    elif value is not None and se is not None and interval is None and interval_level is None:
        model = sn.Estimate(value, se, df, log=log)
    else:
        raise OptionError(
            "give either an estimate and its standard error, as in 'estimate 0.5 0.2', or its "
            "limits, as in 'estimate --interval 0.1 0.9'"
        )
    analyse(model, KINDS["estimate"][0].hypothesis(null, log), options)


def means(*summaries: float, null: str | None = None, options: Options = DEFAULTS) -> None:
    """Test one mean, or compare two, from published summaries.

    For example: sharpnull means 0.75 1.79 10 2.33 2.00 10

    --prior takes the mean, precision, shape and scale of a normal-inverse-gamma density,
    such as 0,0.01,2,1. The default is 1/sigma.

    Parameters
    ----------
    summaries
        The mean, standard deviation and size of a sample, or of paired differences; then those
        of a second sample, if there is one.
    null
        A value of the mean or of the difference, or a hypothesis such as "sigma1 = sigma2". The
        default is 0.
    """
    kind = next((kind for kind in KINDS["means"] if len(kind.arguments) == len(summaries)), None)
    if kind is None:
        raise OptionError(
            f"means takes 3 numbers or 6, not {len(summaries)}; give each group's mean, standard "
            "deviation and size"
        )
    model = kind.cls.from_summary(*summaries, prior=options.gaussian_prior())
    analyse(model, kind.hypothesis(null), options)


def hwe(
    *counts: float,
    males: Annotated[list[float] | None, Parameter(consume_multiple=True)] = None,
    null: str = "equilibrium",
    options: Options = DEFAULTS,
) -> None:
    """Test one locus for Hardy-Weinberg equilibrium.

    Parameters
    ----------
    counts
        Genotype counts in the order AA AB BB, then AC BC CC and so on.
    males
        At an X locus, the number of males with each allele.
    null
        A hypothesis, such as "f <= 0" for no inbreeding.
    """
    analyse(sn.Genotypes(counts, males, options.parsed_prior()), null, options)


def draws(
    *files: Path, null: str, reading: Reading = USUAL_READING, options: Options = DEFAULTS
) -> None:
    """The marginal e-value of one or two quantities, from a sampler's output.

    Parameters
    ----------
    files
        CmdStan CSV files, one for each chain; a fit that ArviZ saved as netCDF; or any table
        with a column for each parameter.
    null
        A hypothesis such as "theta = 0.5" or "beta[1] = beta[2]". Elements keep the file's
        labels: Stan's beta.1 is beta[1].
    """
    if options.prior is not None:
        raise OptionError("--prior has no use here, as the draws already reflect theirs; drop it")
    model = sn.read_draws(*files, expect=names_in(null), **asdict(reading))
    analyse(model, null, options)
