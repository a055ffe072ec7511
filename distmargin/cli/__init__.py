"""Command-line programs. Every `dask` command loads this package, so import nothing here."""
