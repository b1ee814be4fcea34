"""The run `photos`: the shipped reader, with its names supplied by an open-vocabulary detector."""
