"""Executors, which evaluate cells in local processes or on a Dask cluster."""
