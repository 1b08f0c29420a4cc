"""Waits by user, as a picture."""

from html import escape
from statistics import fmean

USERS_SHOWN = 60
LEFT, BAR, PITCH = 150, 520, 16


def plot_waits(waits: dict[str, list[float]], title: str) -> str:
    """An SVG with a bar for the mean wait of each of the users who have the most jobs."""
    busiest = sorted(waits, key=lambda user: -len(waits[user]))[:USERS_SHOWN]
    minutes = {user: fmean(waits[user]) / 60 for user in busiest}
    scale = BAR / (max(minutes.values()) or 1)
    caption = f"{title}: mean wait in minutes, for the {len(busiest)} users with the most jobs"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + BAR + 70}" '
        f'height="{PITCH * (len(busiest) + 3)}" font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="8" y="18" font-weight="bold">{escape(caption)}</text>',
    ]
    for row, (user, wait) in enumerate(minutes.items(), start=2):
        top, label = row * PITCH, escape(f"{ascii(user)[1:-1]} ({len(waits[user])} jobs)")
        parts += [
            f'<text x="{LEFT - 6}" y="{top + 11}" text-anchor="end">{label}</text>',
            f'<rect x="{LEFT}" y="{top}" width="{wait * scale:.1f}" height="13" fill="#2a7ab0"/>',
            f'<text x="{LEFT + wait * scale + 4:.1f}" y="{top + 11}">{wait:.1f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
