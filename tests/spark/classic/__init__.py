"""Tests in a classic session. They are a package so that they can share it."""
