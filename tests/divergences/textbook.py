"""Divergences as the literature writes them. Each takes NumPy or mpmath as its library."""

from types import SimpleNamespace

import mpmath as mp
import numpy as np

import gelcvx as gc

MP = SimpleNamespace(
    **{name: getattr(mp, name) for name in ("log", "exp", "sqrt", "sinh", "cosh")},
    where=lambda condition, yes, no: yes if condition else no,
    maximum=max,
)
POSITIVE = (0, np.inf)


def pseudo_log(m, z, least=0.05):
    """Owen (2001, section 12.3): the logarithm, continued below `least` by its Taylor parabola."""
    return m.where(z >= least, m.log(z), m.log(least) - 1.5 + 2 * z / least - z**2 / (2 * least**2))


def quartic_tilting(m, v, knot=-1.0):
    """Ragusa (2011): h above the knot, and the exponential with its first two derivatives below."""

    def h(v):
        return m.exp(((1 + v) ** 4 - 4 * v - 1) / 12) + v - 1

    rate, e = ((1 + knot) ** 3 - 1) / 3, h(knot) - knot + 1
    first, second = rate * e + 1, (rate**2 + (1 + knot) ** 2) * e
    c3 = first**2 / second - h(knot)
    c1 = first / (c3 + h(knot))
    c2 = m.exp(c1 * knot) / (h(knot) + c3)
    return m.where(v > knot, h(v), m.exp(c1 * v) / c2 - c3)


# name: the side, its formula, and the domain if the formula alone would allow more
DIVERGENCES = {
    "Jensen–Shannon": (
        "F",
        lambda m, w: 2 * (w * m.log(w) - (w + 1) * m.log((w + 1) / 2)),
        POSITIVE,
    ),
    "Le Cam": ("F", lambda m, w: (w - 1) ** 2 / (w + 1), POSITIVE),
    "Neyman": ("F", lambda m, w: (w - 1) ** 2 / (2 * w), None),
    "Tsallis": ("F", lambda m, w, q=1.3: (w**q - q * w + q - 1) / (q * (q - 1)), None),
    "q-exponential": ("G", lambda m, v: (m.maximum(1 + v / 2, 0) ** 3 - 1) / 1.5, None),
    "pseudo-Huber": ("F", lambda m, w: m.sqrt(1 + (w - 1) ** 2) - 1, None),
    "log-cosh": ("F", lambda m, w: m.log(m.cosh(w - 1)), None),
    "log-cosh G": ("G", lambda m, v: v + m.log(m.cosh(v)), None),
    "Hellinger": ("F", lambda m, w: 2 * (m.sqrt(w) - 1) ** 2, None),
    "Jeffreys": ("F", lambda m, w: (w - 1) * m.log(w) / 2, None),
    "Owen": ("G", lambda m, v: -pseudo_log(m, 1 - v), None),
    "hyperbolic tilting": ("G", lambda m, v: m.exp(m.sinh(v)) - 1, None),
    "quartic tilting": ("G", quartic_tilting, None),
    "CVaR": ("F", lambda m, w: 0 * w, (0, 1 / 0.4)),
}
# These have no minimum, so the weights' sum must be fixed.
ENTROPIES = {
    "Burg": ("F", lambda m, w: -m.log(w), None),
    "root": ("F", lambda m, w: -4 * m.sqrt(w), None),
    "inverse": ("F", lambda m, w: 1 / (2 * w), None),
    "cross entropy": ("F", lambda m, w: (w - 1) * m.log(w - 1) - w * m.log(w), None),
}
EVERY = DIVERGENCES | ENTROPIES


def define(name):
    side, formula, domain = EVERY[name]
    return gc.Divergence(name, **{side: lambda x: formula(np, x)}, domain=domain)
