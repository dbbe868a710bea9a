"""A site as a field: a room with its mirror images, or port by port. Neither has a network."""
