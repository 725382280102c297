"""The proofs behind `kh verify`. They mark outputs through the answer key, as an evaluation does."""
