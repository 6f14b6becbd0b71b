"""One satellite against a catalogue."""
