"""Sequence prediction (Bahdanau et al. 2017): corpora, the model and its learners."""
