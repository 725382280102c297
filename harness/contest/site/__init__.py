"""The site. `pages` writes it as files, and the service draws its live pages from the same templates."""
