"""Linear algebra, exact arithmetic and differences, which know nothing of GEL."""
