"""Where a task runs: on this machine, or on a Dask cluster."""
