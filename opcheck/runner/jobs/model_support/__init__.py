"""Looks a model's operators up in stored results, and runs nothing."""
