"""The problem that the solvers share: its rows, dual blocks, curvature and bounds."""
