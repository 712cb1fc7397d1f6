"""One θ: everything here sees only the matrix U."""
