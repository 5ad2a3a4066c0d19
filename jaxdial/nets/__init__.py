"""Networks: linen modules from one observation to one number per action."""
