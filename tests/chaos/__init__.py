"""Breaks real processes under load, and checks the promises. docs/guarantees.md has the method."""
