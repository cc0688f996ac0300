"""Adapters for the runtimes under test."""
