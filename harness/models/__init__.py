"""From a model to a problem, and from an entry back into the model. These modules load torch."""
