"""Prepared data on disk, and its way into batches."""
