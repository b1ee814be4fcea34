"""Training and scoring the detector."""
