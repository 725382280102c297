"""The trusted process: inputs, reference, comparison and verdict."""
