"""Policies that negotiate, and what they are scored by."""
