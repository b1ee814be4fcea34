"""From a trained run to its answers and scores."""
