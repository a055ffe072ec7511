"""Descent and Newton's method, and the loop that runs one until its gap is small."""
