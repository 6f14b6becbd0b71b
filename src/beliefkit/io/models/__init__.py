"""Model files in TOML and Python."""
