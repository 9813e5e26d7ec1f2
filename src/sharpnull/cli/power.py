"""`sharpnull power`."""

import re
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import sharpnull
from sharpnull.errors import OptionError, shorten
from sharpnull.verbs.power import Power
from sharpnull.verbs.sample_size import SampleSize, designs_of, sample_size

from .analysis import Format, Options, Words, emit
from .registry import kinds_of


def power(
    model: str,
    /,
    *,
    truth: Annotated[list[str], Parameter(consume_multiple=True)],
    null: str | None = None,
    n: int | None = None,
    ratio: float = 1,
    power: float | None = None,
    alpha: float = 0.05,
    test: str = "evalue",
    alternative: str = "two-sided",
    prior: Words = None,
    reference: str = "flat",
    plot: Path | None = None,
    format: Format = "text",
    json: bool = False,
) -> None:
    """The sample size for a power, or with --n the power of a design.

    Parameters
    ----------
    model
        The kind of data: binomial, proportions, hwe, poisson, rates, normal or normals.
    truth
        The parameter values to detect, such as p1=0.3 p2=0.5, or alleles=0.7,0.3 f=0.1.
    null
        The hypothesis, such as "risk_difference <= -0.1" for non-inferiority. The default
        is equality, equilibrium, p = 0.5 or mu = 0.
    n
        The size of the sample, or of the first group. For rates, the exposure.
    ratio
        The second group's size over the first's.
    power
        The target, 0.8 by default.
    alpha
        The level of the test.
    test
        evalue for the calibrated e-value, or a classical method such as exact or score.
    alternative
        For a classical test of one value: two-sided, greater or less.
    prior
        The e-value's prior: Beta or Dirichlet parameters, or jeffreys.
    reference
        The e-value's reference density: flat, prior or jeffreys.
    plot
        Draw power against sample size to this .png, .svg or .pdf file.
    format
        How to print the result: as a table for a terminal or a document, or its fields as JSON.
    json
        Short for --format json.
    """
    form = kinds_of(model)[0]
    kind, hypothesis, values = form.cls, form.hypothesis(null), _parsed(truth)
    belief = Options(prior=prior).parsed_prior()
    result: Power | SampleSize
    if n is None:
        target = 0.8 if power is None else power
        arguments = target, ratio, alpha, test, alternative, belief, reference
        result = sample_size(kind, hypothesis, values, *arguments)
    elif power is not None or plot:
        raise OptionError("--n asks for the power of one design; drop it, or --power and --plot")
    else:
        design = designs_of(kind, values, ratio, belief)(n)
        result = sharpnull.power(design, hypothesis, values, alpha, test, alternative, reference)
    if plot:
        from sharpnull.plots.plot import save

        save([result], plot)
    emit(result, format, json)


def _parsed(words: list[str]) -> dict[str, Any]:
    """p1=0.3 p2=0.5, with or without commas and spaces."""
    text = " ".join(words)
    start, *parts = re.split(r"(\w+)\s*=", text)
    try:
        lists = [[float(x) for x in re.findall(r"[^\s,;\[\]]+", part)] for part in parts[1::2]]
    except ValueError:
        lists = []
    if start.strip() or not lists or not all(lists):
        raise OptionError(f"--truth is {shorten(text)}; write it as in p1=0.3 p2=0.5")
    return {name: v if len(v) > 1 else v[0] for name, v in zip(parts[::2], lists, strict=True)}
