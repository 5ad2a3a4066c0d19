"""Run folders: their manifests, checkpoints and locks."""
