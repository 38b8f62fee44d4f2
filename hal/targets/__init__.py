"""Parameters estimated by plugging in an undersmoothed HAL fit."""
