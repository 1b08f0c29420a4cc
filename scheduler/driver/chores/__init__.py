"""The leader's slow work, which runs beside the turns."""
