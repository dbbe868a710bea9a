"""Makes the sites that chanforge's network learns from, and trains it. See docs/pretraining.md."""
