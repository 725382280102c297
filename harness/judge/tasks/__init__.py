"""One module for each thing that the user's process can ask of the judge."""
