"""Sharing the database's connections between hundreds of threads."""

from django.db import connection


def lend_connection() -> None:
    """Before a long wait. PostgreSQL has few connections. SQLite has any number, each slow to open."""
    if connection.vendor == "postgresql":
        connection.close()
