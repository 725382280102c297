"""The entries need nothing from here."""
