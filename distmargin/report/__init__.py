"""Plots of fitted models and their metrics, and one HTML page that holds them all."""

from distmargin._extras import importing

with importing("matplotlib", "report", "The report"):
    import matplotlib as _matplotlib  # noqa: F401

from distmargin.report._page import html_report
from distmargin.report._plots import (
    plot_confusion,
    plot_history,
    plot_importances,
    plot_precision_recall,
)

__all__ = [
    "html_report",
    "plot_confusion",
    "plot_history",
    "plot_importances",
    "plot_precision_recall",
]
