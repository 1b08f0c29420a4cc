import pytest

from fairq.model.quantities import format_size, parse_cpu, parse_duration, parse_size

NINETY_MINUTES = ("01:30:00", "0-1:30", "1h30m", "1h 30m", "90min", "1.5 Hours", "PT5400S", "54e2")


@pytest.mark.parametrize(
    ("parse", "written", "meant"),
    [
        (parse_cpu, 2, 2000),
        (parse_cpu, 0.07, 70),
        (parse_cpu, "250m", 250),
        (parse_cpu, " .5 ", 500),
        (parse_size, "512M", 512 * 10**6),
        (parse_size, "4gb", 4 * 10**9),
        (parse_size, "4 GiB", 4 * 2**30),
        (parse_size, "1.5gI", 3 * 2**29),
        (parse_duration, 0.5, 500),
        (parse_duration, "90", 90_000),
        (parse_duration, "15m", 900_000),
        (parse_duration, "1d", 86_400_000),
        (parse_cpu, "1e-1", 100),
        *((parse_duration, text, 5_400_000) for text in NINETY_MINUTES),
        (parse_duration, "2-00:00:00", 2 * 86_400_000),
        (parse_duration, "1-12", 36 * 3_600_000),
        (parse_duration, "100:00:01", 360_001_000),
        (parse_duration, "P1DT30S", 86_430_000),
    ],
)
def test_quantities_are_read_as_meant(parse, written, meant):
    assert parse(written) == meant


@pytest.mark.parametrize(
    ("parse", "written", "cause"),
    [
        (parse_cpu, 0, "more than 0"),
        (parse_cpu, -1, "more than 0"),
        (parse_cpu, float("nan"), "expected cores"),
        (parse_cpu, "inf", "expected cores"),
        (parse_cpu, 1e300, "at most"),
        (parse_cpu, "1,5", "expected cores"),
        (parse_size, 8, "ambiguous"),
        (parse_size, "8", "ambiguous"),
        (parse_size, "8 gigs", "expected a size"),
        (parse_size, "0G", "more than 0"),
        (parse_duration, "1:30", "ambiguous; write 1h30m or 1m30s"),
        (parse_duration, "1h30", "expected seconds"),
        (parse_duration, "1:60:00", "expected seconds"),
        (parse_duration, "1,5h", "expected seconds"),
        (parse_duration, "-1h", "expected seconds"),
        (parse_duration, "P1M", "expected seconds"),
        (parse_duration, "0:00:00", "more than 0"),
        (parse_duration, "9999d1h", "at most 3650d"),
        (parse_duration, "1M", "minutes or months"),
    ],
)
def test_bad_quantities_name_their_cause(parse, written, cause):
    with pytest.raises(ValueError, match=cause):
        parse(written)


def test_sizes_are_shown_in_the_largest_unit():
    assert [format_size(n) for n in (5, 2**20, 3 * 2**29)] == ["5B", "1Mi", "1.5Gi"]
