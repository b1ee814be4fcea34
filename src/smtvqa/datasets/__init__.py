"""Each benchmark and file format: its layout, its reader, its scoring rule and its submissions."""
