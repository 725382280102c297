"""What a user can do. Each action prints nothing, reports progress to a callback, and returns a value."""
