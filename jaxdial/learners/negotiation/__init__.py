"""The learners of negotiation tasks."""
