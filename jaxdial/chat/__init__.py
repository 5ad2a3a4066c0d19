"""A person's conversation with a dialogue policy: understanding, wording and ratings."""
