"""The calls that users make: arrays in, plans cached, launches out."""
