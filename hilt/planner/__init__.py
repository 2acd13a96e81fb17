"""Problem -> recipes -> ranking. Pure: it needs a description of the device, and never the device."""
