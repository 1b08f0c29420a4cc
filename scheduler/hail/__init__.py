"""Hail Batch's protocol, as a translation onto the same requests, store and scheduler."""
