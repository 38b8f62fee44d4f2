"""The built-in Monte Carlo studies."""
