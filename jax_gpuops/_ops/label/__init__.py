"""Connected objects."""
