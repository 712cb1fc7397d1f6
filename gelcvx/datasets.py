"""Two public data sets, both by way of Wooldridge's *Introductory Econometrics*."""

from importlib.resources import files

import pandas as pd

MROZ_FORMULA = "lwage ~ 1 + exper + expersq + [educ ~ motheduc + fatheduc + huseduc]"


def _load(name: str) -> pd.DataFrame:
    with (files("gelcvx") / "data" / name).open() as file:
        return pd.read_csv(file)


def mroz() -> pd.DataFrame:
    """The 428 working women of Mroz (1987), Econometrica 55, 765–799."""
    return _load("mroz.csv")


def card() -> pd.DataFrame:
    """The 3,010 men of Card (1995), "Using geographic variation in college proximity"."""
    return _load("card.csv")
