"""`--features hf:MODEL`: regions from a pretrained network, for any pictures."""
