"""What we take from scikit-learn beyond its public interface: its checking of parameters.

An estimator lists these constraints in `_parameter_constraints`, and calls `_validate_params`.
"""

from sklearn.utils._param_validation import Interval, Options, StrOptions

__all__ = ["Interval", "Options", "StrOptions"]
