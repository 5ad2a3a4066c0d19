"""What sequence prediction and negotiation share: tokens, the GRU, and training on a corpus."""
