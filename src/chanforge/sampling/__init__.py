"""From a fitted site to channels: dropping users, mobility, another rig, blocks and writers."""
