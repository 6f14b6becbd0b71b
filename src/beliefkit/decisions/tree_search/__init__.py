"""Online planning: a search of the tree of actions and readings that follow from a belief."""
