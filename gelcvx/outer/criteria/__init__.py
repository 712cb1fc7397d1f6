"""The functions of θ that estimators minimise, with their gradients and Hessians."""
