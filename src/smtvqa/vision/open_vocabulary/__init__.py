"""Finds and describes the things in a photograph by any words, with no training."""
