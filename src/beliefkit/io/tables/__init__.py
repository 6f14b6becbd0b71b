"""Tables of text: delimited files, GPX, times and CSV output."""
