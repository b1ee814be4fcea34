"""From a question to words, phrases and tokens."""
