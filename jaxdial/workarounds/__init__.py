"""Ways around slow paths and traps of JAX and XLA. `experiments/workarounds.py` times them."""
