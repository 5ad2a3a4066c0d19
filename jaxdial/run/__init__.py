"""The runner that drives every learner. It knows no algorithm."""
