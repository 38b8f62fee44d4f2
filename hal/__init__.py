"""The highly adaptive lasso: regression, densities and efficient estimates."""

from hal.regression import HALClassifier, HALRegressor

__all__ = ["HALClassifier", "HALRegressor"]
