"""Times, frames and ground stations."""
