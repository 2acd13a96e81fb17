"""Device code. Only the compiler imports these modules; a manifest entry names each kernel."""
