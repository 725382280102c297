"""Static checks on the source of an entry."""
