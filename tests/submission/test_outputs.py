import pytest

from fairq.model.errors import Problem

from ..support.scenario import plan_of


def job(to, source="o", to_is=None, **fields):
    return {"command": "x", "outputs": [{"from": source, "to": to, "to_is": to_is}], **fields}


@pytest.mark.parametrize(
    "jobs",
    [
        [job("/one.txt", count=3)],
        [job("batch:res/", count=2)],
        [job("batch:", count=2)],
        [job("/r/$FAIRQ_RANK/../one", count=2)],
        [job("s3://b/$FAIRQ_ATTEMPT.$FAIRQ_COUNT.$$FAIRQ_RANK", count=2)],
        [job("/res/a"), job("/b"), job("file:///res/.//a")],
        [job("batch:/res/o"), job("batch:res/", "dir/o")],
        [job("/$FAIRQ_RANK"), job("/${FAIRQ_RANK}")],
        [job("/$FAIRQ_RANK", count=5), job("/$FAIRQ_RANK", first_rank=4)],
        [job("/${FAIRQ_S}", env={"FAIRQ_S": "a"}), job("/a")],
        [job("/i", name="index"), job("/a", after=["index"]), job("/a", after=["index"])],
    ],
)
def test_jobs_that_would_overwrite_each_other_are_refused(jobs):
    with pytest.raises(Problem, match=r"outputs\[0\].to: .* would write .* Put \$FAIRQ_RANK"):
        plan_of(*jobs)


@pytest.mark.parametrize(
    "jobs",
    [
        [job("/res/$FAIRQ_RANK.txt", count=3), job("/res/$FAIRQ_RANK.txt", first_rank=3)],
        [job("/$FAIRQ_JOB_ID", count=3)] * 2,
        [job("/res/", "$FAIRQ_RANK.txt", count=3)],
        [job("/res", "out/", count=3), job("/res", ".")],
        [job("/res", "a", "infer"), job("/res", "b", "infer")],
        [job("/dev/null", count=2)],
        [job("/${FAIRQ_S}", env={"FAIRQ_S": name}) for name in "ab"],
        [job("/state", name="a"), job("/b", name="b", after=["a"]), job("/state", after=["b"])],
        [job("/state", after=[2]), job("/state")],
        [job("/state"), *(job("/state", after=[n]) for n in range(1, 3000))],
    ],
)
def test_jobs_with_files_of_their_own_or_in_turn_are_accepted(jobs):
    assert plan_of(*jobs).n_jobs >= len(jobs)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        (job("/data/$USER/a"), r"outputs\[0\].to: \$USER has no value"),
        (job("/x_$sample.txt"), r"\$sample has no value"),
        ({"command": "x", "shell": True}, "shell: must name a program"),
        (job("/$FAIRQ_RNAK"), r"\$FAIRQ_RNAK has no value"),
        (job("/$FAIRQ_MEMORY"), r"\$FAIRQ_MEMORY has no value"),
        (job("/a", "~/o"), "must be relative to"),
        ({"command": "x", "cwd": "${SCRATCH}"}, r"cwd: \$\{SCRATCH\} has no value"),
        ({"command": "x", "cwd": "/runs/of_$USER"}, r"cwd: \$USER has no value"),
        ({"command": ["x"], "shell": "bash"}, "shell: runs a command that is one string"),
        ({"command": "x", "shell": "bash '"}, "shell: has a quote"),
    ],
)
def test_what_could_not_mean_what_it_says_is_refused(fields, said):
    with pytest.raises(Problem, match=said):
        plan_of(fields)
