"""From one line of NumPy to a verified fit: python examples/new_divergence.py"""

import sys

import numpy as np

import gelcvx as gc

FORMULA = "lwage ~ 1 + exper + expersq + [educ ~ motheduc + fatheduc + huseduc]"


def main() -> int:
    # The logarithm keeps weights positive, as EL's does; the square penalises large ones.
    draft = gc.Divergence("barrier", F=lambda w: w**2 / 2 - np.log(w))
    print(draft.hypotheses, end="\n\n")

    # Its scale is wrong for a χ² statistic, so a fit would refuse it as it stands.
    barrier = draft.normalized()
    print(barrier, barrier.hypotheses, sep="\n", end="\n\n")

    model = gc.IVModel.from_formula(FORMULA, gc.datasets.mroz())
    fit = model.fit(barrier)
    duality = fit.check_duality()
    print(fit.summary(), duality, sep="\n\n", end="\n\n")
    print(gc.compare(model, [gc.EL, barrier, gc.CUE]).T.to_string())
    return 0 if barrier.hypotheses.met and duality.holds else 1


if __name__ == "__main__":
    sys.exit(main())
