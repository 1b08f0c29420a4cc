"""Waits by user, as a picture."""

from html import escape
from statistics import fmean

BARS_SHOWN = 60
LEFT, BAR, PITCH = 150, 520, 16
COLOURS = ("#2a7ab0", "#c4c4c4")


def plot_waits(by_policy: dict[str, dict[str, list[float]]]) -> str:
    """An SVG with a bar for each policy's mean wait, for the users who have the most jobs."""
    jobs = {user: len(waits) for user, waits in next(iter(by_policy.values())).items()}
    busiest = sorted(jobs, key=lambda user: -jobs[user])[: BARS_SHOWN // len(by_policy)]
    minutes = {u: [fmean(waits[u]) / 60 for waits in by_policy.values()] for u in busiest}
    scale, thickness = BAR / (max(map(max, minutes.values())) or 1), 14 // len(by_policy)
    caption = f"Mean wait in minutes, for the {len(busiest)} users with the most jobs"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + BAR + 130}" '
        f'height="{PITCH * (len(busiest) + 3)}" font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="8" y="18" font-weight="bold">{caption}</text>',
    ]
    for left, policy, colour in zip((BAR + 60, BAR + 140), by_policy, COLOURS, strict=False):
        parts += [
            f'<rect x="{left}" y="8" width="12" height="12" fill="{colour}"/>',
            f'<text x="{left + 16}" y="18">{policy}</text>',
        ]
    for row, (user, waits) in enumerate(minutes.items(), start=2):
        top, label = row * PITCH, escape(f"{ascii(user)[1:-1]} ({jobs[user]} jobs)")
        figures = " against ".join(f"{wait:.1f}" for wait in waits)
        parts += [
            f'<text x="{LEFT - 6}" y="{top + 11}" text-anchor="end">{label}</text>',
            f'<text x="{LEFT + max(waits) * scale + 4:.1f}" y="{top + 11}">{figures}</text>',
            *(
                f'<rect x="{LEFT}" y="{top + n * thickness}" width="{wait * scale:.1f}" '
                f'height="{thickness}" fill="{COLOURS[n]}"/>'
                for n, wait in enumerate(waits)
            ),
        ]
    return "\n".join([*parts, "</svg>\n"])
