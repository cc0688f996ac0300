"""The places where primitives execute."""
