"""Decides whether a backend's outputs are right, and whether a case can tell."""
