"""The law of one variable whose log density is known up to a constant, by quadrature."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from sharpnull.errors import ConvergenceError
from sharpnull.numerics import Floats, Ints
from sharpnull.numerics.quadrature import Panels, integrate
from sharpnull.numerics.roots import invert

from .laws import HEAVY_TAILS, Law

_WORST_ERROR = 1e-3  # past which the density is too noisy or rough to integrate


class Univariate:
    """One data set's law on a line s, from its first knot to its last.

    `tail_masses` are the log masses beyond those two, which matter at a pole or in a heavy tail.
    """

    def __init__(
        self,
        log_f: Callable[[Floats], Floats],
        knots: Floats,
        tail_masses: Floats | None = None,
        tolerance: float = 1e-12,
    ) -> None:
        self.log_f, self.tolerance = log_f, tolerance
        self.tail_masses = np.full(2, -np.inf) if tail_masses is None else tail_masses
        panels = self._integrate(knots[:-1], knots[1:])
        order = np.argsort(panels.low)
        self.edges = np.append(panels.low[order], knots[-1])
        self._masses, self._errors = panels.log_mass[order], panels.log_error[order]
        self.log_total = float(np.logaddexp.reduce(np.append(self._masses, self.tail_masses)))
        with np.errstate(all="ignore"):
            self.error = float(np.exp(self._errors - self.log_total).sum()) + tolerance

    @property
    def failed(self) -> bool:
        return not (self.error < _WORST_ERROR and math.isfinite(self.log_total))

    def _integrate(self, low: Floats, high: Floats, floor: float = -math.inf) -> Panels:
        owner = np.zeros(len(low), int)
        return integrate(lambda _, s: self.log_f(s), owner, low, high, self.tolerance, floor, True)

    def position(self, t: Floats) -> Floats:
        """From the line t of the variable's scale to the line s."""
        return t

    def on_line(self, s: Floats) -> Floats:
        return s

    def log_density(self, t: Floats) -> Floats:
        return self.log_f(t) - self.log_total

    def log_mass(self, low: float, high: float) -> float:
        """The probability between two positions, to its own relative accuracy."""
        edges = self.edges
        first, last = np.clip([low, high], edges[0], edges[-1])
        starts, stops = np.maximum(edges[:-1], first), np.minimum(edges[1:], last)
        whole = (starts == edges[:-1]) & (stops == edges[1:])
        rough = np.logaddexp.reduce(self._masses[whole], initial=-np.inf)
        known = (
            whole & (self._errors < rough + math.log(self.tolerance)) & (rough > self.log_total - 9)
        )
        logs = [
            *self._masses[known],
            *self.tail_masses[[low < edges[0] <= high, low <= edges[-1] < high]],
        ]
        total, fresh = np.logaddexp.reduce(logs, initial=-np.inf), (starts < stops) & ~known
        more = self._integrate(starts[fresh], stops[fresh], total).log_mass
        return min(float(np.logaddexp.reduce(more, initial=total)) - self.log_total, 0.0)

    def tail(self, side: int, s: float) -> float:
        return self.log_mass(-math.inf, s) if side > 0 else self.log_mass(-s, math.inf)

    def quantile(self, log_share: float, side: int) -> float:
        edges, sliver = side * self.edges[::side], self.tail_masses[::side][0]
        passed = np.logaddexp.accumulate(np.append(sliver, self._masses[::side])) - self.log_total
        at = int(np.clip(np.searchsorted(passed, log_share) - 1, 0, len(edges) - 2))
        width = edges[at + 1] - edges[at]

        def tail(steps: float) -> float:
            return self.tail(side, edges[at] + steps * width)

        return float(side * (edges[at] + width * invert(tail, log_share, 0.5, 0.3)))

    @np.errstate(all="ignore")
    def expect(self, f: Callable[[Floats], Floats]) -> float:
        """The mean of a function of t."""
        sizes = self.log_f(self.edges) + np.log1p(np.abs(f(self.on_line(self.edges))))
        sizes += np.log(np.gradient(self.edges))
        sizes = np.fmax(np.fmax(sizes[:-1], sizes[1:]), self._masses)
        heavy = np.flatnonzero(sizes > self.log_total - 40)

        def part(sign: int) -> float:
            def log_f(_: Ints, s: Floats) -> Floats:
                logs = self.log_f(s) + np.log(np.maximum(sign * f(self.on_line(s)), 0))
                return np.nan_to_num(logs, nan=-np.inf, neginf=-np.inf)

            low, high = self.edges[heavy], self.edges[heavy + 1]
            total = integrate(log_f, 0 * heavy, low, high, self.tolerance).totals(1)[0][0]
            return float(np.exp(total - self.log_total))

        above, below, ends = part(1), part(-1), f(self.on_line(self.edges[[0, -1]]))
        beyond = np.where(
            self.tail_masses > -np.inf, ends * np.exp(self.tail_masses - self.log_total), 0
        )
        is_far = np.abs(ends) > 100 * (above + below)
        if (np.abs(beyond) > 1e-8 * (above + below))[is_far].any() or above + below == np.inf:
            raise ConvergenceError(HEAVY_TAILS)
        return float(above - below + beyond.sum())

    def draw(self, draws: int, rng: np.random.Generator) -> Floats:
        """Values of t, by rejection from steps that cover the density."""
        grid = subdivided(self.edges)
        logs = self.log_f(grid)
        cover = np.maximum(logs[:-1], logs[1:]) + 0.3
        weights = np.exp(cover - cover.max()) * np.diff(grid)
        kept = np.empty(0)
        while len(kept) < draws:
            step = rng.choice(len(weights), 2 * draws, p=weights / weights.sum())
            s = rng.uniform(grid[step], grid[step + 1])
            kept = np.append(kept, s[cover[step] - self.log_f(s) < rng.exponential(size=len(s))])
        return self.on_line(kept[:draws])


def subdivided(edges: Floats) -> Floats:
    """Eight steps in each panel."""
    return np.append(np.linspace(edges[:-1], edges[1:], 8, endpoint=False).T, edges[-1])


class QuadratureLaw(Law):
    """A `Univariate` for each data set. A row holds its index."""

    method = "quadrature"
    far = 32.0  # the log odds at which a probability stops being told from 1

    def __init__(self, laws: Sequence[Univariate]) -> None:
        self.laws = laws
        self.data = np.arange(len(laws), dtype=float)[:, None]
        self.tolerance = max([1e-9, *(2 * law.error for law in laws)])

    @np.errstate(all="ignore")
    def _each(self, data: Floats, x: Floats, work: Callable[[Univariate, float], float]) -> Floats:
        pairs = zip(data[:, 0].astype(int).tolist(), x.tolist(), strict=True)
        return np.array([work(self.laws[row], value) for row, value in pairs], float)

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        def tail(law: Univariate, at: float) -> float:
            return law.tail(side, side * law.position(np.array([at]))[0])

        return self._each(data, t, tail)

    @np.errstate(all="ignore")
    def log_between(self, data: Floats, low: float | Floats, high: float | Floats) -> Floats:
        rows = np.column_stack(np.broadcast_arrays(low, high, data[:, 0]))
        pairs = ((self.laws[int(row[2])], row[:2]) for row in rows)
        return np.array([law.log_mass(*law.position(ends)) for law, ends in pairs])

    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        def quantile(law: Univariate, share: float) -> float:
            return float(law.on_line(np.array([law.quantile(share, side)]))[0])

        return self._each(data, log_share, quantile)

    @np.errstate(all="ignore")
    def log_density(self, data: Floats, t: Floats) -> Floats:
        logs = np.empty(len(t))
        for row in np.unique(data[:, 0]):
            logs[data[:, 0] == row] = self.laws[int(row)].log_density(t[data[:, 0] == row])
        return logs

    def expect(self, row: Floats, f: Callable[[Floats], Floats]) -> float:
        return self.laws[int(row[0])].expect(f)

    @np.errstate(all="ignore")
    def knots(self, row: int) -> Floats:
        return np.unique(self.laws[row].on_line(subdivided(self.laws[row].edges)))
