"""The run folder: its config, its weights, its checkpoints, and the sources that fit it."""
