"""Sound divergences with one narrow defect each: a kink, a flat piece or a wrong F."""

from typing import NamedTuple

import cvxpy as cp
import numpy as np

import gelcvx as gc

KINDS = ("kink in G", "kink in F", "flat G", "flat F", "wrong F")
# name: G and F in a library's spelling, and the side of 0 on which G has room
SOUND = {
    "EL": (lambda m, v: -m.log(1 - v), lambda m, w: w - 1 - m.log(w), -1),
    "ET": (
        lambda m, v: m.exp(v) - 1,
        lambda m, w: 1 - w + (w * m.log(w) if m is np else -cp.entr(w)),
        1,
    ),
    "CUE": (lambda m, v: v + v**2 / 2, lambda m, w: (w - 1) ** 2 / 2, 1),
    "Hellinger": (lambda m, v: 4 * (2 - v) ** -1 - 2, lambda m, w: 2 * w - 4 * m.sqrt(w) + 2, -1),
}


class Defect(NamedTuple):
    description: str
    sides: dict
    breaks: str

    def is_caught(self):
        return not gc.Divergence("broken", **self.sides).hypotheses[self.breaks].met


def flattened(function, low, width, side):
    """Linear from `low` for `width`: the part beyond is moved out along the tangent there."""
    slope = float(getattr(gc.Divergence("sound", **{side: function}), side.lower())(low))

    def with_a_flat(x):
        beyond = function(x - width) + slope * width
        return np.where(
            x < low,
            function(x),
            np.where(x < low + width, function(low + 0 * x) + slope * (x - low), beyond),
        )

    return with_a_flat


def draw(seed):
    """A defect 1e-6 to 1 wide, at a distance of 1e-6 to 1e6 from 0."""
    rng = np.random.default_rng(seed)
    kind, name = KINDS[seed % len(KINDS)], rng.choice(list(SOUND))
    width, place = 10 ** rng.uniform(-6, 0), 10 ** rng.uniform(-6, 6)
    m = (np, cp)[rng.integers(2)] if "flat" not in kind else np
    G, F, room = SOUND[name]
    description = f"{kind} of {name} in {m.__name__}, {width:.3g} wide at {place:.3g}"
    if kind == "kink in G":
        sides = {"G": lambda v: G(m, v) + width * m.maximum(room * v - place, 0)}
        return Defect(description, sides, "differentiability")
    if kind == "kink in F":
        sides = {"F": lambda w: F(m, w) + width * m.maximum(w - place, 0)}
        return Defect(description, sides, "strict convexity")
    if kind == "flat G":
        low = room * (min(place, 500) if name == "ET" else place)  # the slope must be a float
        return Defect(
            description, {"G": flattened(lambda v: G(np, v), low, width, "G")}, "strict convexity"
        )
    if kind == "flat F":
        return Defect(
            description,
            {"F": flattened(lambda w: F(np, w), place, width, "F")},
            "differentiability",
        )
    extras = [
        lambda w: width * m.maximum(w - place, 0),
        lambda w: m.maximum(place - w, 0) ** 2 * width,
        lambda w: (
            width
            * (
                np.logaddexp(0, (w - place) / width)
                if m is np
                else cp.logistic((w - place) / width)
            )
        ),
        lambda w: m.maximum(w - place, 0) ** 4 * width**2,
    ]
    extra = extras[rng.integers(len(extras))]
    return Defect(
        description, {"G": lambda v: G(m, v), "F": lambda w: F(m, w) + extra(w)}, "conjugacy"
    )
