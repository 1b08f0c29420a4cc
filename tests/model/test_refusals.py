"""Every refusal that a route's schema can give is in a user's words."""

import re

import msgspec
import pytest
from msgspec import inspect as types

from fairq.api.routes.tokens import SecretValue
from fairq.model import Problem, schema, settings
from fairq.model.decoding import convert, decode
from fairq.model.specs import JobSpec
from fairq.server.app import ROUTES

WRONG = [None, True, -1, 0, 1.5, 10**30, 1e300, "", "a b\0", "x" * 20_000, [], [{}] * 1100, {}]
WRONG += [{"?": []}, {"": ""}, {str(n): "" for n in range(300)}]
JARGON = (
    r"`(str|int|float|bool|object|array|null)\b|regex|[\^\\]\w*[\[$]|Expected|Object|\[\.\.\.|enum"
)
SETTINGS = [getattr(settings, f"{kind}Settings") for kind in ("User", "Project", "Pool", "Volume")]
OF_ROUTES = {shape for route in ROUTES for shape in (route.body, route.query)}
STRUCTS = [s for s in OF_ROUTES if isinstance(s, type) and issubclass(s, msgspec.Struct)]


def spoiled(shape):
    """Values with one wrong thing, at any depth."""
    yield from WRONG
    for choice in schema.choices(shape):
        if isinstance(choice, schema.LISTS):
            yield from ([value] for value in spoiled(choice.item_type))
        elif isinstance(choice, types.DictType):
            yield from ({"k": value} for value in spoiled(choice.value_type))
        elif isinstance(choice, types.StructType):
            sound = {field.encode_name: "x" for field in choice.fields if field.required}
            sound |= {choice.tag_field: choice.tag} if choice.tag_field else {}
            for name, inner in schema.fields_of(choice).items():
                yield from ({name: value} | sound | {name: value} for value in spoiled(inner))


@pytest.mark.parametrize("kind", sorted({JobSpec, *SETTINGS, *STRUCTS}, key=str), ids=str)
def test_no_refusal_has_a_pattern_or_the_name_of_a_type(kind):
    decoder, refusals = msgspec.json.Decoder(kind), set()
    for value in spoiled(schema.shape_of(kind)):
        for read, arguments in (
            (decode, (decoder, msgspec.json.encode(value))),
            (convert, (value, kind)),
        ):
            try:
                read(*arguments)
            except Problem as problem:
                refusals.add(problem.detail)
    assert refusals
    assert [text for text in refusals if re.search(JARGON, text) or len(text) > 600] == []


def test_all_text_with_a_pattern_is_described():
    described = msgspec.json.schema_components([JobSpec, *SETTINGS, *STRUCTS])[1]
    found = re.findall(
        r'\{[^{}]*"pattern":"(?:[^"\\]|\\.)*"[^{}]*\}', msgspec.json.encode(described).decode()
    )
    assert len(found) > 10
    assert [each for each in found if "description" not in each] == []


@pytest.mark.parametrize(
    ("kind", "value", "said"),
    [
        (JobSpec, {}, "body: needs the field `command`"),
        (
            JobSpec,
            {"command": "x", "image": "./tool.sif"},
            "image in a registry, .* not './tool.sif'",
        ),
        (JobSpec, {"command": "x", "count": "3"}, "count: must be a whole .* remove the quotes"),
        (
            JobSpec,
            {"command": "x", "after": "a"},
            r"after: must be a list, not 'a'; put it in \[ \]",
        ),
        (JobSpec, {"command": "x", "umask": 63}, "umask: must be octal .* put it in quotes"),
        (JobSpec, {"command": "x", "env": {"A": "a", "B": None}}, "env.B: must be text, not empty"),
        (JobSpec, {"command": "x", "labels": {"": "a"}}, "labels: each name must be text of 1 to"),
        (settings.ProjectSettings, {"members": ["Ann Smith"]}, "no spaces, not 'Ann Smith'"),
        (settings.UserSettings, {"weight": 0}, "weight: .* from 0.001 to 1,000,000, not 0"),
        (
            settings.PoolSettings,
            {"provider": {"kind": "pbs"}},
            "kind: must be one of static, local",
        ),
        (SecretValue, {"value": "hunter2\0"}, "none of them a NUL$"),
    ],
)
def test_a_refusal_names_the_field_the_value_and_what_is_taken(kind, value, said):
    with pytest.raises(Problem, match=said):
        decode(msgspec.json.Decoder(kind), msgspec.json.encode(value))


@pytest.mark.parametrize(
    ("provider", "refused"),
    [
        ({"log_directory": "$SCRATCH/logs"}, "SCRATCH"),
        ({"sbatch_args": ["--comment=$USER"]}, "USER"),
        ({"worker_args": ["--label=node=$HOSTNAME"]}, "HOSTNAME"),
        ({"command": ["$VENV/bin/fairq"]}, "VENV"),
        ({"log_directory": "$HOME/logs", "worker_args": ["--dir", "$TMPDIR", "--hide=$X1"]}, None),
        ({"command": ["sh", "-c", '$VENV/bin/fairq "$@"', "sh"]}, None),
    ],
)
def test_a_pool_is_refused_a_variable_that_nothing_would_expand(provider, refused):
    pool = settings.merge(settings.PoolSettings(), {"provider": {"kind": "slurm"} | provider})
    try:
        pool.check_as_a_whole(provider_is_new=True)
    except Problem as problem:
        assert f"${refused} would stay" in problem.detail
    else:
        assert refused is None
