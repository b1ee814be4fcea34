"""From prepared data to a trained run or detector."""
