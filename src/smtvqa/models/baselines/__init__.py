"""The systems that the paper compares with. docs/baselines.md says how each is adapted."""
