"""Writes the generated part of each reference from the code: `make docs`."""

import ast
import inspect
import json
import re
from itertools import groupby, pairwise
from pathlib import Path

import msgspec
from typer.main import get_command

from fairq.api.http import openapi
from fairq.cli.main import build_app
from fairq.model.specs import BatchSpec, JobSpec
from fairq.server.app import ROUTES

HERE = Path(__file__).parent
MARK = "<!-- `make docs` writes what follows, from the code. -->\n"
WHO = {"anyone": "anyone", "user": "a user", "self": "that user, or an admin", "admin": "an admin"}


def prose(text):
    """On one line, with a link for each page of the manual that it names."""
    text = re.sub(r"docs/([\w/-]+)\.md(#[\w-]+)?", _link, " ".join(text.split()))
    parts = text.split("`")
    parts[::2] = (re.sub(r"[<*$]", r"\\\g<0>", part) for part in parts[::2])
    return "`".join(parts)


def _link(found):
    page = f"{found[1]}.md"
    title = (HERE.parent / page).read_text().partition("\n")[0].removeprefix("# ")
    return f"[{title}](../{page}{found[2] or ''})"


def table(headings, rows):
    lines = (headings, ["---"] * len(headings), *rows)
    cells = ([cell.replace("|", r"\|") for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


def code(words):
    return ", ".join(f"`{word}`" for word in words)


def leaves(name, command):
    if not hasattr(command, "commands"):
        yield name, command
    for word, inner in getattr(command, "commands", {}).items():
        yield from leaves(f"{name} {word}", inner)


def _argument(argument):
    name = argument.name.upper()
    return argument.metavar or (name if argument.required else f"[{name}]")


def _flag(flag):
    names = (
        [_argument(flag)]
        if flag.param_type_name == "argument"
        else [*flag.opts, *flag.secondary_opts]
    )
    has_default = flag.default not in (None, "", ()) and flag.default is not False
    default = "required" if flag.required else code([flag.default] * has_default)
    value = f" {code([flag.metavar])}" if flag.metavar and flag.param_type_name == "option" else ""
    return code(names) + value, default, prose(flag.help or "")


def commands():
    found = list(leaves("fairq", get_command(build_app())))
    groups = groupby((name for name, _ in found), lambda name: name.split()[1])
    firsts = [(word, next(names).replace(" ", "-")) for word, names in groups]
    yield " · ".join(f"[{word}](#{anchor})" for word, anchor in firsts) + "\n"
    for name, command in found:
        yield f"## {name}\n"
        if arguments := [_argument(a) for a in command.params if a.param_type_name == "argument"]:
            yield code([" ".join([name, *arguments])]) + "\n"
        for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
            before, _, example = paragraph.partition("For example: ")
            yield f"```\n{example}\n```\n" if example and not before else f"{prose(paragraph)}\n"
        if flags := [_flag(flag) for flag in command.params if flag.help and not flag.hidden]:
            yield table(("Flag", "Default", "Meaning"), flags)


def _meanings(struct):
    """Each field has a docstring, which only the source keeps."""
    [definition] = ast.parse(inspect.getsource(struct)).body
    return {
        field.target.id: text.value.value
        for field, text in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def fields():
    for title, struct in (("A batch", BatchSpec), ("A job", JobSpec)):
        meanings, rows = _meanings(struct), []
        for field in sorted(msgspec.structs.fields(struct), key=lambda f: (not f.required, f.name)):
            is_empty = field.default in (None, (), msgspec.NODEFAULT)
            default = "" if is_empty else code([json.dumps(field.default).strip('"')])
            row = ("required" if field.required else default, prose(meanings[field.name]))
            rows.append((code([field.name]), *row))
        yield f"## {title}\n"
        yield table(("Field", "Default", "Meaning"), rows)


def _properties(schema, schemas):
    if "$ref" in schema:
        return _properties(schemas[schema["$ref"].rpartition("/")[2]], schemas)
    choices = (name for each in schema.get("anyOf", ()) for name in _properties(each, schemas))
    return [*schema.get("properties", ()), *choices]


def _takes(operation, schemas):
    query = [each["name"] for each in operation["parameters"] if each["in"] == "query"]
    content = operation.get("requestBody", {}).get("content", {})
    body = _properties(content.get("application/json", {}).get("schema", {}), schemas)
    raw = "Body: bytes." * ("application/octet-stream" in content)
    return f"Query: {code(query)}." * bool(query), f"Body: {code(body)}." * bool(body), raw


def routes():
    described, sections = openapi.describe(ROUTES), {}
    for route in (route for route in ROUTES if route.access in WHO):
        path = re.sub(r":[^}]*", "", route.path)
        operation = described["paths"][path][route.method.lower()]
        takes = _takes(operation, described["components"]["schemas"])
        notes = " ".join(filter(None, (prose(operation["description"]), *takes)))
        inner = path.removeprefix("/api/v1")
        section = f"`/{inner.split('/')[1]}`" if inner != path else "Outside `/api/v1`"
        row = (inner, f"`{route.method} {inner}`", WHO[route.access], notes)
        sections.setdefault(section, []).append(row)
    for section, rows in sorted(sections.items(), key=lambda s: (s[0][0] != "`", s[0])):
        yield f"## {section}\n"
        yield table(("Route", "Caller", "What it does"), [row[1:] for row in sorted(rows)])


def pages():
    """Each file, with what it should hold."""
    for name, parts in (("cli", commands()), ("fields", fields()), ("routes", routes())):
        head = (page := HERE / f"{name}.md").read_text().partition(MARK)[0]
        yield page, "\n".join([head + MARK, *parts])


if __name__ == "__main__":
    for page, text in pages():
        page.write_text(text)
