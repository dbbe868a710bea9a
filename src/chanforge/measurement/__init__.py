"""From measured channels to the rig that took them and each user's paths."""
