"""The fit loop, and a thin base for each family of algorithms."""
