"""The search for the least value of a criterion over θ."""
