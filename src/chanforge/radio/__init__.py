"""Antenna arrays, bands, beamspace and regions."""
