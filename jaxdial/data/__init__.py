"""Files to arrays, on the host."""
