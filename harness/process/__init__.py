"""Starting, confining, talking to and ending child processes."""
