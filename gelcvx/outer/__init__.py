"""The profile Q(θ), and the search over it."""
