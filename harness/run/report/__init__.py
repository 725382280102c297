"""Reading and comparing batches, from their results files alone (docs/reports.md)."""
