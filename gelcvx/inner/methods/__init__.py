"""The ways to solve one problem, and the evidence that each must give."""
