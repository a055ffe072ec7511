"""Held-out rows: folds, metrics, stopping and calibration."""
