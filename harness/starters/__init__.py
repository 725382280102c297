"""Files to start from: an entry in each language, and a problem."""
