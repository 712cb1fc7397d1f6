"""Formulas in one variable: how they are read, differentiated, run, analysed and written."""
