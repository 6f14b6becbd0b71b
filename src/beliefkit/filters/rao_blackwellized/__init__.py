"""The Rao-Blackwellized particle filter."""
