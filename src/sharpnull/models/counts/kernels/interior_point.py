"""Maximising Σ a log x over {x ≥ 0 : matrix x = target}, a convex problem."""

import numpy as np

from sharpnull.numerics import Bools, Floats, Ints

_GAP = 1e-13  # of the objective, for each variable: some hundreds of roundings
_PRIMAL, _DUAL = 1e-15, 1e-13  # relative residuals that are rounding alone
_DEPENDENT = 1e-11  # what is left of a unit row that the others span, but for rounding
_SWEEPS = 10  # of scaling rows and then columns, which need only be roughly even
_BATCH_CELLS = 2**19  # of Newton's systems at a time, to bound the memory
# The last three are customary for this method, and were not tuned.
_MOST_STEPS = 300
_CENTRING = 0.1  # the share of the present gap at which a step aims
_TO_BOUNDARY = 0.95  # the share of the way there that a step may go


def independent_rows(matrix: Floats) -> Ints:
    """The indices of a largest set of independent rows."""
    from scipy.linalg import qr

    if not matrix.size:
        return np.zeros(0, np.int64)
    norms = np.linalg.norm(matrix, axis=1, keepdims=True)
    r, order = qr((matrix / np.where(norms > 0, norms, 1)).T, mode="r", pivoting=True)
    return np.sort(order[: np.sum(np.abs(np.diag(r)) > _DEPENDENT)]).astype(np.int64)


def _balance(matrix: Floats) -> Floats:
    """Scale rows and columns to a geometric mean of 1. It keeps the signs of x."""
    present = matrix != 0
    logs = np.log(np.abs(matrix), where=present, out=np.zeros_like(matrix))
    for axis in (1, 0) * _SWEEPS:
        count = np.maximum(present.sum(axis, keepdims=True), 1)
        logs -= present * logs.sum(axis, keepdims=True) / count
    return np.sign(matrix) * np.exp(logs)


def support(matrix: Floats, target: Floats) -> Bools:
    """Which coordinates are positive somewhere in the set; none if it is empty.

    One linear programme finds them all (Freund, Roundy and Todd 1985): on the cone
    over the set, any coordinate that can be positive can be at least 1.
    """
    from scipy.optimize import linprog

    cone = _balance(np.column_stack([matrix, -target]))
    size = cone.shape[1]
    solution = linprog(
        np.repeat([-1.0, 0.0], size),
        A_eq=np.hstack([cone, cone]),
        b_eq=np.zeros(len(cone)),
        bounds=[(0, 1)] * size + [(0, None)] * size,
    )
    if solution.x is None or solution.x[size - 1] < 0.5:
        return np.zeros(size - 1, bool)
    return solution.x[: size - 1] > 0.5


def weighted_centre(a: Floats, matrix: Floats, target: Floats) -> tuple[Floats, Floats]:
    """The maximum x for each row of a ≥ 0, and how far it may fall short; inf if unconverged.

    This primal-dual method needs independent rows, and a point of the set with every x > 0.
    """
    rows, size = a.shape
    x, gap = np.empty(a.shape), np.empty(rows)
    batch = max(1, _BATCH_CELLS // (size + len(matrix)) ** 2)
    for start in range(0, rows, batch):
        part = slice(start, start + batch)
        x[part], gap[part] = _solve(a[part], matrix, target)
    return x, gap


def _solve(a: Floats, matrix: Floats, target: Floats) -> tuple[Floats, Floats]:
    rows, size = a.shape
    found, gaps = np.ones(a.shape), np.full(rows, np.inf)
    live = np.arange(rows)
    x = np.full(a.shape, 1.0 / size)
    s = np.ones(a.shape) * (a.sum(axis=1, keepdims=True) + size)
    y = np.zeros((rows, len(matrix)))
    diagonal = np.arange(size)
    for _ in range(_MOST_STEPS):
        # At the maximum, x s = a and s = y matrix.
        primal = target - x @ matrix.T
        dual = y @ matrix - s
        miss = x * s - a
        gap = (miss**2 / np.where(a > 0, a, miss)).sum(axis=1)
        feasible = np.abs(primal) <= _PRIMAL * size * (x @ np.abs(matrix).T)
        balanced = np.abs(dual) <= _DUAL * (np.abs(y) @ np.abs(matrix) + s)
        done = (gap < _GAP * size) & feasible.all(axis=1) & balanced.all(axis=1)
        found[live[done]], gaps[live[done]] = x[done], gap[done]
        if done.all():
            break
        live, a, x, s, y, primal, dual, miss = (
            v[~done] for v in (live, a, x, s, y, primal, dual, miss)
        )
        barrier = np.maximum(_CENTRING * np.abs(miss).mean(axis=1, keepdims=True), _GAP / 4)
        centring = np.maximum(barrier - a, 0) - miss

        # Newton's system, in relative steps of x and with rows of unit length.
        scale = np.sqrt(x / s)
        scaled = matrix * scale[:, None, :]
        norms = np.linalg.norm(scaled, axis=2)
        system = np.zeros((len(x), size + len(matrix), size + len(matrix)))
        system[:, size:, :size] = scaled / norms[:, :, None]
        system += system.transpose(0, 2, 1)
        system[:, diagonal, diagonal] = 1.0
        right = np.hstack([(centring / x - dual) * scale, primal / norms])
        try:
            step = np.linalg.solve(system, right[:, :, None])[:, :, 0]
        except np.linalg.LinAlgError:
            break
        dx, dy = step[:, :size] * scale, step[:, size:] / norms
        ds = (centring - s * dx) / x
        shrink = np.maximum((-dx / x).max(axis=1), (-ds / s).max(axis=1))
        length = (_TO_BOUNDARY / np.maximum(shrink, _TO_BOUNDARY))[:, None]
        x, s, y = x + length * dx, s + length * ds, y + length * dy
    return found, gaps
