"""fairq: a fair-share batch job scheduler."""

__all__: list[str] = []
