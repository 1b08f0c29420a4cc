"""Turns a spec into rows, or refuses it. It never sees the cluster."""
