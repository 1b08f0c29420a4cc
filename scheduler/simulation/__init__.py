"""Replays a cluster's log on the production core, in virtual time."""
