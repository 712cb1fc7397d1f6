"""Draw the figures of the manual: python examples/figures.py [folder] [replications]"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import gelcvx as gc

MEMBERS = ["EL", "Hellinger", "ET", "CUE"]


def main(folder: str | Path = "docs/images", replications: int | str = 2000) -> None:
    def panels(count: int = 1):
        return plt.subplots(1, count, figsize=(4.4 * count + 0.6, 3.5), layout="constrained")[1]

    def save(name: str) -> None:
        plt.savefig(Path(folder, f"{name}.png"), dpi=90, metadata={"Software": None})
        plt.close()

    Path(folder).mkdir(parents=True, exist_ok=True)
    mroz = gc.IVModel.from_formula(gc.datasets.MROZ_FORMULA, gc.datasets.mroz())
    gc.plots.profile(mroz.fit(), "educ", ax=panels())
    save("profile")

    few = gc.IVModel.from_formula(gc.datasets.MROZ_FORMULA, gc.datasets.mroz().iloc[:60])
    gc.plots.region(few.fit(), "educ", "exper", ax=panels())
    save("region")

    rng = np.random.default_rng(0)
    W = pd.DataFrame({"constant moment": 1.0, "instrument moment": rng.normal(size=30)})
    x = pd.Series(1 + 0.5 * W["instrument moment"] + rng.normal(0, 0.3, 30), name="θ")
    small = gc.IVModel(x + rng.normal(0, 0.4, 30), x, W)
    left, right = panels(2)
    gc.plots.primal_dual(small, np.linspace(-1, 3.4, 67), "ET", ax=left)
    gc.plots.hull(small, [-0.7], ax=right).get_legend().set_loc("lower right")
    right.set_xlim(right=5)
    save("duality")

    for side, ax in zip("GF", panels(2), strict=True):
        gc.plots.divergences(MEMBERS, side, ax=ax)
    save("divergences")

    sample = gc.designs.linear_iv(6, skewness=2)(np.random.default_rng(0), 60)
    solutions = [sample.solve([1.0], member) for member in MEMBERS]
    left, right = panels(2)
    gc.plots.raw_weights(solutions, ax=left)
    gc.plots.probabilities(solutions, ax=right)
    save("probabilities")

    formula = "treat ~ age + educ + black + hispan + married + nodegree + re74 + re75"
    gc.plots.balance(gc.balance(gc.datasets.lalonde(), formula, tolerance=0.05), ax=panels())
    save("balance")

    design = gc.designs.linear_iv(3, skewness=1)
    study = gc.monte_carlo(design, MEMBERS, sizes=[50, 1000], replications=int(replications))
    for n, ax in zip(study.sizes, panels(2), strict=True):
        gc.plots.qq(study, size=n, ax=ax).set_title(f"n = {n}")
    save("qq")


if __name__ == "__main__":
    main(*sys.argv[1:])
