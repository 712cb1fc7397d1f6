"""Covariances, tests, confidence sets, calibration and bias, from an estimate."""
