"""What maintainers run to rebuild the tables that opcheck ships."""
