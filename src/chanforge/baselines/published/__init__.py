"""The networks of the literature, as published: for citing and comparing."""
