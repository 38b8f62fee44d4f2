"""Run a study on Slurm, PBS, SGE or LSF, or on a Dask cluster that is already there."""
