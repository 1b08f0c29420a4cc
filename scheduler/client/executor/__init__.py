"""Python calls as jobs. To the server they are plain commands, and their pickles plain files."""
