"""The systems that the paper compares with. docs/models.md says how each is adapted."""
