"""An answer with its steps: as data, as text and as HTML."""
