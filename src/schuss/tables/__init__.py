"""Files to matrices, and the model file."""
