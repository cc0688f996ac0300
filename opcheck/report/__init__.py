"""Turns run files into something to read."""
