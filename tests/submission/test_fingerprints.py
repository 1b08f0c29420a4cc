import pytest

from fairq.model.specs import JobSpec
from fairq.submission.fingerprints import step_of


@pytest.mark.parametrize(
    ("name", "row", "step"),
    [
        ("align-a", "a", "align"),
        ("pass1-1", "1", "pass1"),
        ("chr7", "7", "chr"),
        ("qc", "7", "qc"),
        ("sort-S1-bam", "S1", "sort-bam"),
    ],
)
def test_a_step_is_a_name_without_its_row(name, row, step):
    assert step_of(JobSpec("x", name, {"row": row})) == step
