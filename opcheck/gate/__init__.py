"""Holds a run against the failures that are known, and keeps their file up to date."""
