"""Checks operations against the reference, and times them."""
