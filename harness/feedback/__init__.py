"""The words that explain a result, as plain text that any way in can show."""
