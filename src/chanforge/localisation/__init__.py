"""Where a channel was measured."""
