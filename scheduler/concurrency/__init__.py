"""The repeating loop, the bounded waitable pool and keyed wake-ups."""
