"""`opcheck fuzz`: random graphs, and one small case for each fault that they show."""
