"""Two players divide a pool of items by talking."""
