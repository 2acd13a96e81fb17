"""From a manifest entry to a binary: the store, and the compiler behind it."""
