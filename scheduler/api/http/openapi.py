"""/openapi.json, from the types that the routes validate with and answer with."""

import inspect
import re
from typing import Annotated, Any, get_args, get_origin

import msgspec

from ...model import VERSION
from ...model.errors import PROBLEM
from ...model.specs import BatchSpec, JobSpec, Name
from ...model.views import ProblemView, RequestView
from .routing import Route, Upload

Schema = dict[str, Any]

_NUMBERED = ("batch", "job", "update", "chunk")


class _Schemas:
    def __init__(self) -> None:
        self.components: dict[str, Schema] = {}

    def of(self, shape: Any) -> Schema:
        (schema,), components = msgspec.json.schema_components(
            [shape], ref_template="#/components/schemas/{name}"
        )
        for name, component in components.items():
            if self.components.setdefault(name, component) != component:
                raise ValueError(f"two types of the API are called {name}")
        return schema

    def inline(self, shape: Any) -> Schema:
        return self.components.pop(self.of(shape)["$ref"].rpartition("/")[2])


def describe(routes: list[Route]) -> Schema:
    schemas = _Schemas()
    paths: dict[str, Schema] = {}
    for route in routes:
        if route.access not in ("worker", "attempt", "server"):
            path = re.sub(r":[^}]*", "", route.path)
            paths.setdefault(path, {})[route.method.lower()] = _operation(route, path, schemas)
    schemas.components["ScheduleChanges"]["properties"]["batch"] = schemas.of(BatchSpec)
    job = schemas.of(JobSpec)
    for name in ("BatchSpec", "JobList"):  # These leave their jobs to be decoded one by one.
        schemas.components[name]["properties"]["jobs"]["items"] = job
    for name in ("BatchView", "JobView", "RequestView"):  # `fields` may leave any of theirs out.
        del schemas.components[name]["required"]
    return {
        "openapi": "3.1.0",
        "info": {"title": "fairq", "version": VERSION},
        "paths": paths,
        "components": {
            "schemas": schemas.components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route, path: str, schemas: _Schemas) -> Schema:
    problem = {PROBLEM: {"schema": schemas.of(ProblemView)}}
    responses = {
        "2XX": {"description": "Done.", "content": _content(route, schemas)},
        "default": {"description": "Refused.", "content": problem},
    }
    operation: Schema = {
        "operationId": re.sub(
            r"\W+", "_", route.method.lower() + path.removeprefix("/api/v1")
        ).strip("_"),
        "description": inspect.getdoc(route.handler) or "",
        "security": [] if route.access == "anyone" else [{"token": []}],
        "parameters": _parameters(route, path, schemas),
        "responses": responses,
    }
    if route.method != "GET":
        accepted = {"application/json": {"schema": schemas.of(RequestView)}}
        responses["202"] = {
            "description": "Recorded, for `Prefer: respond-async`.",
            "content": accepted,
        }
    if route.body is Upload:
        operation["requestBody"] = {"content": {"application/octet-stream": {}}}
    elif route.body:
        body = {"application/json": {"schema": _body(route.body, schemas)}}
        operation["requestBody"] = {
            "required": type(None) not in get_args(route.body),
            "content": body,
        }
    return operation


def _parameters(route: Route, path: str, schemas: _Schemas) -> list[Schema]:
    found: list[Schema] = []
    for name in re.findall(r"{(\w+)}", path):
        schema = schemas.of(int if name in _NUMBERED else Name if name == "name" else str)
        found.append({"name": name, "in": "path", "required": True, "schema": schema})
    in_query = schemas.inline(route.query)["properties"] if route.query else {}
    for name, schema in in_query.items():
        given = schema["anyOf"][0] if "anyOf" in schema else schema  # A URL has no null.
        found.append({"name": name, "in": "query", "schema": given})
    if route.method != "GET":
        key = {"type": "string", "minLength": 1, "maxLength": 255}
        found.append({"name": "Idempotency-Key", "in": "header", "schema": key})
        moment = {"type": "string", "format": "date-time"}
        found.append({"name": "Fairq-Deadline", "in": "header", "schema": moment})
        found.append({"name": "Prefer", "in": "header", "schema": {"enum": ["respond-async"]}})
    return found


def _body(shape: Any, schemas: _Schemas) -> Schema:
    if get_origin(shape) is not Annotated:
        return schemas.of(shape)
    # A patch of these settings, in which null clears a field.
    fields = schemas.inline(get_args(shape)[1])["properties"]
    nullable = {name: {"anyOf": [field, {"type": "null"}]} for name, field in fields.items()}
    return {"type": "object", "properties": nullable, "additionalProperties": False}


def _content(route: Route, schemas: _Schemas) -> Schema:
    shape = get_args(route.gives)[1] if get_origin(route.gives) is Annotated else route.gives
    if isinstance(shape, str):
        return {media_type: {} for media_type in (shape, *route.also_gives)}
    return {"application/json": {"schema": schemas.of(shape)}} | {
        media_type: {} for media_type in route.also_gives
    }
