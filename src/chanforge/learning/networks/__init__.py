"""Networks and layers that know nothing about radio."""
