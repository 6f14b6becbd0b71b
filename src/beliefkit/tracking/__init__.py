"""Following many objects through unlabelled readings."""
