"""From what is known of a picture to its Regions."""
