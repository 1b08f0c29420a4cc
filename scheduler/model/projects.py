"""The tree of projects, by their names."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from .errors import invalid
from .settings import ProjectSettings

DEEPEST = 256

Projects = Mapping[str, ProjectSettings]


def lineage(projects: Projects, name: str | None) -> Iterator[str]:
    """The project, and then those above it. One that was deleted has none."""
    while name:
        yield name
        name = projects[name].parent if name in projects else None


def with_descendants(projects: Projects, names: Iterable[str]) -> list[str]:
    children = defaultdict(list)
    for name, settings in projects.items():
        children[settings.parent].append(name)
    found = list(names)
    for name in found:
        found += children.pop(name, ())
    return list(dict.fromkeys(found))


def check_parent(projects: Projects, name: str, parent: str) -> None:
    if "default" in (name, parent):
        raise invalid("parent", "the project default has no parent, and is none")
    if parent not in projects:
        raise invalid("parent", f"there is no project {parent}")
    if name in (above := list(lineage(projects, parent))):
        raise invalid("parent", f"{name} would be inside itself")
    deepest = with_descendants(projects, [name])[-1]
    if len(above) + 1 + list(lineage(projects, deepest)).index(name) > DEEPEST:
        raise invalid("parent", f"projects nest at most {DEEPEST} deep")
