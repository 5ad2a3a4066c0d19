"""MultiWOZ at the level of dialogue acts, as ConvLab-2 simulates it."""
