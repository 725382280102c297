"""`kh serve`: accounts, a queue and the routes. Only this package imports Django (docs/hosting.md)."""
