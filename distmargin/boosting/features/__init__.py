"""Derived columns: a module for each family."""
