"""`study`: the paper's experiments, from several runs to their tables and plots."""
