"""Public data sets. data/README.md gives their sources."""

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


def api_clusters() -> pd.DataFrame:
    """All 183 schools of 15 districts, drawn from California's 757, with test scores for 2000."""
    return _load("apiclus1.csv")


def api_strata() -> pd.DataFrame:
    """200 of California's 6,194 schools, drawn within three types, with test scores for 2000."""
    return _load("apistrat.csv")


def lalonde() -> pd.DataFrame:
    """185 trainees and 429 controls, from LaLonde (1986) and Dehejia and Wahba (1999)."""
    return _load("lalonde.csv")
