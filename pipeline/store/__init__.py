"""A run's folder: the results store, its one writer, its readers and the log of failures."""
