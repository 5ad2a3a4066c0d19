"""Array maths, written for one example."""
