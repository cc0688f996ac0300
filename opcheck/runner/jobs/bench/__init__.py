"""Times operators on backends."""
