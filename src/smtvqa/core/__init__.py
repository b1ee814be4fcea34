"""What every layer uses: errors, plain data, Batch and Output, settings, files and devices."""
