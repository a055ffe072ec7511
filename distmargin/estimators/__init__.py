"""The scikit-learn classes: parameters, validation and docstrings, but no maths."""
