"""The station's place, mounting and spacing, and the errors of positions, as one likelihood."""
