"""Stored runs: where they lie, how they are found, and how shards are joined."""
