"""The untrusted process: the only importer of an entry."""
