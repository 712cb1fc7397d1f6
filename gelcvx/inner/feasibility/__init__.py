"""Whether any weights meet the constraints, decided exactly."""
