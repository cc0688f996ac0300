"""Idioms: what exporters write for one layer or function. Each module holds the recipes of one kind."""
