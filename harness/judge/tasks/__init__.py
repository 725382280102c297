"""One module for each task of harness.schema.tasks. Its `run(context, task)` returns a Reply."""
