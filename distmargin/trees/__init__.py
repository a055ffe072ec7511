"""Distributed histogram trees: binning, histograms, splitting, growing and prediction."""
