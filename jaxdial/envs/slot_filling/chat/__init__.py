"""A person in the place of the simulated user: reading their words, and answering in words."""
