"""Survey calibration and covariate balance, as thin layers on `Problem`."""
