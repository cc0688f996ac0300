"""Runs cases on backends. Each backend lives in a process of its own, away from the judge."""
