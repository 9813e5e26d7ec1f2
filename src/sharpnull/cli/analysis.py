"""What the commands for one table share: their options, and printing."""

import json
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from sharpnull.display import Result
from sharpnull.errors import OptionError, shorten
from sharpnull.model import Model
from sharpnull.verbs.compare import Comparison, compare

from .documents import print_text

Format = Literal["text", "markdown", "latex", "json"]
Words = Annotated[list[str] | None, Parameter(consume_multiple=True)]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Options:
    prior: Words = None
    "The prior's parameters, such as 4,6, or jeffreys. For counts the default is uniform."

    effect: Words = None
    "For the Bayes factor, a prior on the tested effect alone, such as cauchy,0,1 or norm,0,0.5."

    reference: str = "flat"
    "The e-value's reference density: flat, prior or jeffreys."

    level: float = 0.95
    "The level of the intervals."

    method: str | None = None
    "The method of the classical test and the confidence intervals, such as exact or wilson."

    summary: bool = False
    "First print a row for each term or parameter, with its estimate, interval and tests."

    explain: bool = False
    "Also print the details behind the answers, and how to read them."

    plot: Path | None = None
    "Draw the answers to this .png, .svg or .pdf file."

    format: Format = "text"
    "How to print the result: as a table for a terminal or a document, or its fields as JSON."

    json: bool = False
    "Short for --format json."

    def parsed_prior(self) -> Any:
        if self.prior is None:
            return None
        text = " ".join(self.prior)
        try:
            values = tuple(map(float, text.strip("()[]").replace(",", " ").split()))
        except ValueError:
            return text
        return values[0] if len(values) == 1 else values

    def gaussian_prior(self) -> Any:
        from sharpnull.models.gaussian.sample import NormalInverseGamma

        if isinstance(given := self.parsed_prior(), str | None):
            return given
        if not isinstance(given, tuple) or len(given) != 4:
            raise OptionError(
                f"--prior is {shorten(given)}; give the four numbers mean, precision, shape and "
                "scale, such as 0,0.01,2,1"
            )
        return NormalInverseGamma(*given)

    def compare(self, model: Model, hypothesis: str) -> Comparison:
        effect = parse_distribution(self.effect, "--effect") if self.effect else None
        return compare(model, hypothesis, self.level, self.method, self.reference, effect=effect)

    def summaries(self, model: Model) -> dict[str, Result]:
        """What --summary adds, by its name in JSON."""
        if not self.summary:
            return {}
        from sharpnull.verbs.summary import summary

        if self.reference != "flat":
            raise OptionError("--summary has a flat reference; drop it, or drop --reference")
        return {"summary": summary(model, level=self.level, method=self.method)}

    def emit(self, result: Result, **before: Result) -> None:
        emit(result, self.format, self.json, self.explain, **before)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Errors:
    robust: bool = False
    "Use sandwich errors, which hold though the model's variance is wrong."

    cluster: str | None = None
    "The column that says which rows may be correlated. It implies --robust."

    weights: str | None = None
    "The column of sampling weights. It implies --robust."

    kind: str | None = None
    "That of the robust errors: hc3, the default, hc1 or hc0. It implies --robust."

    def columns(self) -> dict[str, str | None]:
        """By their roles in a design."""
        return {"group": self.cluster, "weights": self.weights}

    def of(self, model: Any) -> Any:
        if self == USUAL_ERRORS:
            return model
        return model.robust(self.cluster, self.kind or "hc3", self.weights)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Reading:
    sheet: str | None = None
    "The sheet of a workbook."

    decimal: str | None = None
    'The decimal mark, "." or ",", if the file leaves it in doubt.'

    encoding: str | None = None
    "Of a text file that is neither Unicode nor Windows-1252, such as cp1251 or shift-jis."


DEFAULTS, USUAL_ERRORS, USUAL_READING = Options(), Errors(), Reading()


def parse_distribution(words: list[str], option: str) -> Any:
    """SciPy's name for it and then its numbers, as in norm,0,1 or "halfnorm(0, 0.5)"."""
    from scipy import stats

    name, *numbers = re.split(r"[\s,()]+", " ".join(words).strip(" )").removeprefix("stats."))
    family = getattr(stats, name.lower().replace("-", "").replace("normal", "norm"), None)
    if isinstance(family, stats.rv_continuous):
        needed = len((family.shapes or "").split()) + 2  # a lone location or scale would be a guess
        with suppress(TypeError, ValueError):
            if len(numbers) == needed:
                return family(*map(float, numbers))
    raise OptionError(
        f"{option} is {shorten(' '.join(words))}; give a distribution's name in SciPy, any shapes, "
        "its location and its scale, such as norm,0,1 or halfcauchy,0,0.5"
    )


def analyse(model: Model, hypothesis: str, options: Options) -> None:
    """Print every answer that applies."""
    result, before = options.compare(model, hypothesis), options.summaries(model)
    if options.plot:
        from sharpnull.plots.plot import save_comparison

        save_comparison(result, options.plot)
    options.emit(result, **before)


def analyse_with_summary(
    model: Model, hypothesis: str | None, options: Options, curves: Any = None, **asked: Any
) -> None:
    """Print a summary, and then the answers to any hypothesis. --plot draws it, or the curves."""
    from sharpnull.verbs.summary import summary

    table = summary(model, level=options.level, **asked)
    result = None if hypothesis is None else options.compare(model, hypothesis)
    if options.plot:
        from sharpnull.plots.plot import save, save_curves

        if curves is None:
            save([table], options.plot)
        else:
            save_curves(curves, options.level, options.plot)
    if result is None:
        options.emit(table)
    else:
        options.emit(result, summary=table)


def emit(
    result: Result, style: Format, as_json: bool, explain: bool = False, **before: Result
) -> None:
    """Other results come first, without the notes that it repeats; in JSON, under their names."""
    if as_json and style not in ("text", "json"):
        raise OptionError(f"--json clashes with --format {style}; give only one of them")
    if as_json or style == "json":
        fields = result.to_dict() | {name: other.to_dict() for name, other in before.items()}
        print(json.dumps(_strict(fields), indent=2, allow_nan=False))
        return
    texts, said = [], set[str]()
    for part in (*before.values(), result):
        report = part.report() if style == "text" else part.whole_report()
        report = report.explained() if explain else report
        report = report._replace(notes=[note for note in report.notes if note not in said])
        said.update(report.notes)
        texts.append(report.text() if style == "text" else report.marked_up(style))
    print_text("\n\n".join(texts))


def _strict(value: Any) -> Any:
    """JSON has no infinity, so it is written as the text "inf" or "-inf"."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value
