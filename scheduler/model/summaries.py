"""What a request asked for, in a sentence."""

from typing import Any

import msgspec

from .keys import split_key

LONGEST_VALUE = 80
# A kind that is not here gets its name. {of} is a batch, a group or a job.
_SENTENCES = {
    "add_jobs": "Add jobs to {of}",
    "hold": "Hold {of}",
    "release": "Release {of}",
    "requeue": "Queue {of} again",
    "delete_batch": "Delete {of}",
    **dict.fromkeys(("cancel_batch", "cancel_group", "cancel_job"), "Cancel {of}"),
    "enter_job": "Enter {of}",
    "put_secret": "Set the secret {name}",
    "add_token": "Make the token {token_id} for {kind} {owner}",
    "revoke_token": "Revoke the token {token_id} of {kind} {owner}",
    "delete_schedule": "Delete the schedule {name} of {owner}",
    "sign_on": "Sign on as {name}",
}


def summarise(kind: str, asked: dict[str, Any]) -> str:
    verb, _, noun = kind.partition("_")
    of = _jobs(asked)
    match kind, asked:
        case _ if kind in _SENTENCES:
            sentence = _SENTENCES[kind].format(of=of, **asked)
            return f"{sentence}, with force" if asked.get("force") else sentence
        case "submit", {"firing": {"name": name}}:
            return f"Submit {of}, for the schedule {name}"
        case "submit", _:
            return f"Submit {of}"
        case "set_freeze", {"frozen": frozen, "reason": reason}:
            sentence = f"{'Freeze' if frozen else 'Unfreeze'} the scheduler"
            return f"{sentence}: {reason}" if reason else sentence
        case "change_instance", {"action": action, "name": name}:
            return f"{action.capitalize()} the instance {name}"
        case "put_pool", {"patch": {"drained": bool(drained)} as patch, "name": name} if (
            len(patch) == 1
        ):
            return f"{'Drain' if drained else 'Undrain'} the pool {name}"
        case "plan_maintenance", {"window": {"from": start, "until": until}, "name": name}:
            return f"Plan maintenance of the pool {name}, from {start} until {until}"
        case "plan_maintenance", {"name": name}:
            return f"Call off the maintenance of the pool {name}"
        case "put_schedule", {"name": name, "owner": owner, "changes": changes}:
            rest = {field: value for field, value in changes.items() if field != "batch"}
            batch = ", with its batch" if "batch" in changes else ""
            return f"Set the schedule {name} of {owner}{batch}{_settings(rest)}"
        case "amend_project", {"name": name, "step": step, "user": user, "budget": budget}:
            return f"Change the project {name}: {step} {user or budget or ''}".strip()
        case "signal", {"signal": {"name": name}}:
            return f"Send {name} to {of}"
        case "update", {"resize": resize}:
            left_out = ("resize", "batch_id", "group", "job_id")
            rest = {n: v for n, v in asked.items() if v is not None and n not in left_out}
            return f"Update the {', '.join([*resize, *rest])} of {of}"
        case "cancel", {"which": which}:
            return f"Cancel batches{_settings(which)}"
        case _, {"name": name}:
            action = "Set" if verb == "put" else verb.capitalize()
            return f"{action} the {noun} {name}{_settings(asked.get('patch', {}))}"
    return kind.replace("_", " ").capitalize()


def _jobs(asked: dict[str, Any]) -> str:
    batch, job = (
        split_key(asked["job"]) if "job" in asked else map(asked.get, ("batch_id", "job_id"))
    )
    group = f"the group {asked['group']} of " if asked.get("group") else ""
    return f"job {batch}.{job}" if job else f"{group}batch {batch}"


def _settings(patch: dict[str, Any]) -> str:
    def shown(value: object) -> str:
        if value is None:
            return "cleared"
        if isinstance(value, list) and all(isinstance(item, str | int) for item in value):
            value = ", ".join(map(str, value)) or "none"
        text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
        return f"{text[:LONGEST_VALUE]}…" if len(text) > LONGEST_VALUE else text

    listed = "; ".join(f"{name.replace('_', ' ')} {shown(value)}" for name, value in patch.items())
    return f": {listed}" if listed else ""
