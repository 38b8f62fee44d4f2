"""Monte Carlo studies on Dask, stored in Zarr."""
