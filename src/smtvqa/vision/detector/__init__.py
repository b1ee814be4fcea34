"""Our small detector: a finder marks boxes, and a describer names what is in each."""
