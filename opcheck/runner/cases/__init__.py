"""A case: its record, its description, and its forms as bytes and as files."""
