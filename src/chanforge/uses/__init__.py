"""A site model at work: estimating channels, locating users, mapping and planning."""
