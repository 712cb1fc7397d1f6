"""Lower bounds on Q over whole sets of directions, for linear IV.

Any λ gives Q(x) ≥ −Σ G(λ'U_i(x)), and for a fixed λ the right side is concave in x, so its least
value on a box is at a vertex. That alone needs about 4 times more boxes for each new parameter.

Along strongly identified directions δ, let λ follow: λ = λ₀ + Λ'δ. For each δ the vertex argument
still holds, and at a vertex v_i = λ'U_i is quadratic in δ. Bounding G by a parabola over the range
of each v_i leaves a quadratic form in δ, whose least value on a whole shell ρ₁ ≤ |δ| ≤ ρ₂ comes
from one eigendecomposition. So those directions are never split into boxes.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from flint import arb

from gelcvx.arrays import Array
from gelcvx.divergences.convex import Convex
from gelcvx.expressions import balls
from gelcvx.moments.base import Moments
from gelcvx.moments.linear import LinearMoments
from gelcvx.numerics.kernels import products

#: Each bound is lowered by this, times the data's condition, times the sum of its terms' sizes.
ROUNDING = 2.0**-45
_GAPS = np.geomspace(1e-3, 1, 12)


def vertex_bounds(
    moments: Moments, G: Convex, centre: Array, lam: Array, vertices: Array, enough: float
) -> Array:
    """Values at the vertices whose concave interpolation lies under Q on the whole box."""
    assert moments.projective is not None
    mass, a = moments.mass, moments.at(centre).row_gradients(lam)
    v = vertices @ a
    best = np.zeros(len(vertices))  # λ = 0
    for t in _lengths(v, mass, float(G.domain[1])):
        values = -(G.level(t * v)[0] @ mass)
        if values.min() > best.min():
            steepest = np.abs(G.jet(t * np.array([v.min(), v.max()]))[1]).max()
            size = steepest * t * np.abs(vertices).max() * (np.abs(a) @ mass).sum() + mass.sum()
            best = values - ROUNDING * moments.projective.condition * size
        if best.min() >= enough:
            break
    return best


def _lengths(v: Array, mass: Array, end: float) -> Iterator[float]:
    """Multiples of λ worth trying: it suits the centre, and further out a shorter one wins."""
    top = v.max()
    shorter = np.min(-(v @ mass) / np.maximum((v * v) @ mass, 1e-300))  # the best one for CUE
    if 0 < shorter < 0.9:
        yield min(shorter, 0.9 * end / max(top, 1e-300))
    if top < end:
        yield 1.0
    if top <= 0:  # λ separates at every vertex, so the longer the better
        yield from (30.0, 1e3)
    elif top > 0.5 * end:
        yield 0.5 * end / top


@lru_cache(maxsize=32)
def _envelope(G: Convex) -> list[tuple[Array, Array]]:
    """For each side of 0: distances, and proved upper bounds on G'' from 0 out to each."""
    sides = []
    for side, end in zip((-1, 1), G.domain, strict=True):
        edges = np.append(0, np.geomspace(1e-3, min(0.9 * abs(float(end)), 30), 150))
        with balls.precision(64):
            cells = [arb(side * a).union(arb(side * b)) for a, b in zip(edges, edges[1:])]  # noqa: B905, RUF007
            found = balls.evaluate(G.formulas[2], cells)
            uppers = [float(x.upper()) if x.is_finite() else np.inf for x in found]
        tops = np.maximum.accumulate(uppers) * (1 + 1e-12)
        usable = max(int(np.sum(tops <= 30)), 1)
        sides.append((edges[1 : usable + 1], np.append(tops[:usable], np.inf)))
    return sides


class Shells:
    """Bounds over {x + δ'S: x in a box, ρ₁ ≤ |δ| ≤ ρ₂}, for the strong directions S."""

    def __init__(self, moments: LinearMoments, G: Convex, S: Array) -> None:
        self.moments, self.G, self.S, self.mass = moments, G, S, moments.mass
        self.Z = S @ moments.ZT
        self.z = np.linalg.norm(self.Z, axis=0)
        W = moments.WT
        #: The Λ that would be exact under homoskedasticity, for where no better one is known.
        slopes = np.linalg.solve(products(W, W, self.mass), products(W, self.Z, self.mass))
        self.plain = -slopes.T.astype(float)

    def bound(
        self, lam: Array, Lam: Array, vertices: Array, inner: float, outer: float, enough: float
    ) -> float:
        """The best bound from λ = u·lam + t·Lam'δ that a short search over u and t finds."""
        W, z = self.moments.WT, self.z
        s, P, residuals = lam @ W, Lam @ W, vertices @ self.moments.ZT
        pz, p = np.einsum("ij,ij->j", P, self.Z), np.sqrt(np.einsum("ij,ij->j", P, P))
        # Both are shortened so that no v_i strays to where G'' is large.
        room = min(edges[-1] for edges, _ in _envelope(self.G))
        s *= min(1.0, 0.25 * room / max(outer * np.max(np.abs(s) * z), 1e-300))
        t = min(1.0, room / np.max(outer * p * (np.abs(residuals).max(axis=0) + outer * z / 2)))
        best = -np.inf
        for _ in range(8):
            value = np.inf
            for e in residuals:
                value = min(value, self._at_vertex(e, s, t * P, t * p, t * pz, inner, outer))
                if -np.inf < value <= best:
                    return max(best, 0.0)
            if (best := value) >= enough:
                break
            t /= 1.7 if best > -10 * enough else 3
        return max(best, 0.0)

    def _at_vertex(
        self, e: Array, s: Array, P: Array, p: Array, pz: Array, inner: float, outer: float
    ) -> float:
        # v_i(δ) = v_i + L_i'δ + (P_i'δ)(Z_i'δ), with p_i = |P_i| and pz_i = P_i'Z_i.
        z, v, L = self.z, s * e, s * self.Z + e * P
        reach = outer * np.sqrt(np.einsum("ij,ij->j", L, L)) + outer**2 * p * z / 2
        level, g, _ = self.G.jet(v)
        h = _curvature(self.G, v, outer**2 * pz / 2 - reach, outer**2 * pz / 2 + reach)
        if not np.isfinite(h + level).all():
            return -np.inf
        g, h = g * self.mass, h * self.mass
        linear, quartic = products(L, L, h), outer**2 * products(P, P, h * z**2)
        # (a + b)² ≤ (1 + ε)a² + (1 + 1/ε)b² for every ε > 0.
        epsilon = np.sqrt((quartic.trace() + 1e-300) / (linear.trace() + 1e-300))
        cross = products(P, self.Z, g)
        form = -(cross + cross.T + (1 + epsilon) * linear + (1 + 1 / epsilon) * quartic) / 2
        if not np.isfinite(form).all():
            return -np.inf
        size = (np.abs(s) + outer * p) * (np.abs(e) + outer * z)
        sizes = (np.abs(g) + h * size) @ size + self.mass.sum()
        least = _least_on_shell(form, -(L @ g), inner, outer)
        value = least - level @ self.mass - ROUNDING * self.moments.projective.condition * sizes
        return value if value < np.inf else -np.inf  # min() would pass over a NaN vertex


def _curvature(G: Convex, v: Array, down: Array, up: Array) -> Array:
    """An h with G(v + d) ≤ G(v) + g(v)·d + h·d²/2 for down ≤ d ≤ up.

    The remainder is d²·∫(1 − u)·G''(v + u·d) du over [0, 1], bounded here on three pieces.
    """
    (left, below), (right, above) = _envelope(G)
    pieces = (
        share
        * np.maximum(below[left.searchsorted(-v - u * down)], above[right.searchsorted(v + u * up)])
        for u, share in ((1 / 3, 5 / 9), (2 / 3, 3 / 9), (1.0, 1 / 9))
    )
    return sum(pieces, start=np.zeros(len(v)))


def _least_on_shell(form: Array, slope: Array, inner: float, outer: float) -> float:
    """A lower bound on δ'·form·δ + slope'δ for inner ≤ |δ| ≤ outer, by a multiplier μ on |δ|²."""
    curvatures, axes = np.linalg.eigh(form)
    curvatures -= 1e-13 * np.abs(curvatures).max()
    squares, size = (slope @ axes) ** 2, np.linalg.norm(slope) + 1e-150
    gaps = np.concatenate([_GAPS * size / (2 * outer), _GAPS * size / (2 * (inner or outer))])
    gaps = np.append(gaps, curvatures[0]) if curvatures[0] > 0 else gaps
    mu = curvatures[0] - gaps
    gains = (squares / (curvatures - curvatures[0] + gaps[:, None])).sum(axis=1) / 4
    return float(np.max(mu * np.where(mu > 0, inner, outer) ** 2 - gains))
