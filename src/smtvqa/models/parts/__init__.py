"""Layers and helpers that several baselines share."""
