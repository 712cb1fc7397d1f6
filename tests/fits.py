"""The models of data/fits.json, each fitted once for all tests."""

from functools import cache

import numpy as np

import gelcvx as gc
from tests.samples import FITS, frame

DESIGNS = {
    "cigarettes_clustered": {"clusters": "state"},
    "campbell_mankiw_smoothed": {"smoothing": "truncated", "bandwidth": 2},
}


def euler_moments(theta, data):
    beta, gamma = theta
    error = beta * data["cg"] ** -gamma * data["R"] - 1
    return np.column_stack([error, error * data["cg1"], error * data["R1"]])


def euler(start=(1.0, 1.0), **options):
    data = {name: values.to_numpy() for name, values in frame("euler.csv").items()}
    return gc.MomentModel(euler_moments, data, start, ["beta", "gamma"], **options)


@cache
def model(case):
    if case == "euler":
        return euler()
    entry = FITS[case]
    return gc.IVModel.from_formula(entry["formula"], frame(entry["data"]), **DESIGNS.get(case, {}))


@cache
def fit(case, name):
    return model(case).fit(name)
