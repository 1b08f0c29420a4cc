"""Of this fairq. setup.cfg reads it from here."""

VERSION = "0.3.0"
