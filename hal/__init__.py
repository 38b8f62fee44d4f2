"""The highly adaptive lasso."""
