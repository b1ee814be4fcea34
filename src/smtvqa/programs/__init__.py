"""CLEVR's programs: running them, and spelling them as tokens."""
