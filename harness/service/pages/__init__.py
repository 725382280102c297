"""The pages that people see. They extend the templates of the static site."""
