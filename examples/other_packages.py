"""The same numbers from gelcvx, linearmodels and statsmodels, on the Mroz data.

Needs: pip install linearmodels statsmodels
"""

import pandas as pd
from linearmodels.iv import IVGMMCUE
from statsmodels.emplike.descriptive import DescStatUV

import gelcvx as gc


def main():
    data, formula = gc.datasets.mroz(), gc.datasets.MROZ_FORMULA
    ours = gc.IVModel.from_formula(formula, data).fit(gc.CUE, covariance="classical")
    # linearmodels centres Ω unless told not to, which turns T into T/(1 − T/n).
    theirs = IVGMMCUE.from_formula(formula, data)
    theirs = IVGMMCUE(
        theirs.dependent, theirs.exog, theirs.endog, theirs.instruments, center=False
    ).fit(display=False)
    mean = gc.MomentModel.mean(data["lwage"]).fit(gc.EL)
    ((low, high),) = mean.confidence_set("lwage").intervals
    described = DescStatUV(data["lwage"].to_numpy())
    rows = {
        "CUE: educ": (ours.params["educ"], theirs.params["educ"]),
        "CUE: its standard error": (ours.std_errors["educ"], theirs.std_errors["educ"]),
        "CUE: T": (ours.statistic, theirs.j_stat.stat),
        "EL: mean is 1.1": (mean.lr_test({"lwage": 1.1}).statistic, described.test_mean(1.1)[0]),
        "EL: interval from": (low, described.ci_mean()[0]),
        "EL: interval to": (high, described.ci_mean()[1]),
    }
    return pd.DataFrame.from_dict(rows, "index", columns=["gelcvx", "other"])


if __name__ == "__main__":
    print(main())
