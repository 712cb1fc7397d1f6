"""What G and F are: formulas, their derivatives and conjugates, and the catalogue."""
