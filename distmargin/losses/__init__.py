"""The losses on a row's own margin f_y, which are public, and those on relative margins."""

from distmargin.losses.absolute import LOSS_NAMES, Loss, get_loss
from distmargin.losses.regression import RegressionLoss

__all__ = ["LOSS_NAMES", "Loss", "RegressionLoss", "get_loss"]
