"""A file per filter, over one shared set of verbs."""
