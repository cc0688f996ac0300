"""Finds cases, runs them on backends and judges the results."""
