"""Antenna arrays, beamspace and regions."""
