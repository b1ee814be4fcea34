"""One answer with what the model computed on the way to it, as data, as text and as HTML."""
