"""The HAL basis: its scores, predictions and Gram entries, without a design matrix."""
