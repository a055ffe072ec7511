"""Engines place partitions and connect ranks; one supervisor drives them all."""
