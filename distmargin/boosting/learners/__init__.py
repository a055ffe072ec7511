"""The classification and regression trees that the algorithms call, and their row weights."""
