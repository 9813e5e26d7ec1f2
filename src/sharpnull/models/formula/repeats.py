"""What `center`, `scale`, `poly` and the splines would have learned from repeated rows."""

import inspect
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS

from sharpnull.numerics import Floats
from sharpnull.numerics.frequencies import quantiles


def state_of(
    name: str, x: Floats, frequencies: Floats, settings: list[Any], options: dict[str, Any]
) -> dict[str, Any]:
    """formulaic's state for the rows as they stand, with each mean and quantile taken anew."""
    transform, total = TRANSFORMS[name], frequencies.sum()
    state: dict[str, Any] = {}
    transform(x, *settings, **options, _state=state)
    given = inspect.signature(transform).bind(x, *settings, **options).arguments
    if "center" in state:
        if given.get("center", True) is True:
            state["center"] = x @ frequencies / total
        if name != "center" and given.get("scale", given.get("rescale", True)) is True:
            squares = (x - (state["center"] or 0)) ** 2 @ frequencies
            state["scale"] = np.sqrt(squares / (total - state["ddof"]))
    elif "alpha" in state:  # the three-term recurrence of orthogonal polynomials
        alpha, norms, before, own = state["alpha"], state["norms2"], 0 * x, np.ones(len(x))
        for k in range(len(norms)):
            norms[k] = own**2 @ frequencies
            alpha[k] = (x * own**2) @ frequencies / norms[k]
            before, own = own, (x - alpha[k]) * own - norms[k] / norms.get(k - 1, 1) * before
    elif name == "bs" and given.get("df"):
        knots, ends = state["knots"], given.get("degree", 3) + 1
        within = (x >= knots[0]) & (x <= knots[-1]) | (given.get("extrapolation") == "extend")
        shares = np.linspace(0, 1, len(knots) - 2 * ends + 2)[1:-1]
        knots[ends:-ends] = quantiles(x[within], frequencies[within], shares).tolist()
    elif given.get("constraints") == "center":
        free = transform(x, *settings, **options, _state=state | {"constraints": None})
        state["constraints"] = np.array(
            [[column @ frequencies / total for column in free.values()]]
        )
    return state
