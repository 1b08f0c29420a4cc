"""Files: the places that hold them, the copier, and what the server keeps."""
