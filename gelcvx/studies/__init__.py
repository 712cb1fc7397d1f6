"""Simulation studies."""

from gelcvx.studies import designs
from gelcvx.studies.store import load_study
from gelcvx.studies.study import Study

__all__ = ["Study", "designs", "load_study"]
