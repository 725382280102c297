"""The database is a stored format. Change it with a new migration, and never edit a released one."""
