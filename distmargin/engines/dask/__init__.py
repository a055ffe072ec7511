"""The Dask engine. Only `engine` and `rank` import `distributed`."""
