"""Channel sets, in memory and in files."""
