"""Published file formats, read into Examples and Scenes."""
