"""What the user declares. Every check of a model happens here, once."""
