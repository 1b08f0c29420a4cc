"""Reading what users write: files, scripts, lists and sheets."""
