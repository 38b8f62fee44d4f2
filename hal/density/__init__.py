"""Conditional and marginal densities, by the pooled hazard."""
