"""fairq's shares as the fractions that sshare and sprio show."""

from ..client.transport import Json, Transport


def read_shares(server: Transport, me: Json) -> dict[tuple[str, str], Json]:
    """By project and user. `factor` halves with each fair share that was recently used, so it is 1
    for someone who has been idle, and 0.5 for one who has had just their share."""
    idle = {"user": me["name"], "weight": 1, "recent_cores": 0}
    own: list[Json] = [idle | {"project": project} for project in ("default", *me["projects"])]
    rows = {(row["project"], row["user"]): row for row in (*own, *server.get("/shares")["users"])}
    used, weight = (sum(row[key] for row in rows.values()) for key in ("recent_cores", "weight"))
    for row in rows.values():
        row["part"], row["share"] = row["recent_cores"] / (used or 1), row["weight"] / weight
        row["factor"] = 2 ** -(row["part"] / row["share"])
    return rows
