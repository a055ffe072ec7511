"""The multi-class SVMs: a table of machines, and solvers that serve every row of it."""
