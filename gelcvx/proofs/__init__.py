"""Proofs about a whole set of θ: infeasible regions and the global optimum."""
