"""Policies, and what plays them: collection, evaluation and transcripts."""
