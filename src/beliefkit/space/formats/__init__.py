"""CCSDS messages, element sets and tables."""
