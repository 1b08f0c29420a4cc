"""Makes random genomes in data/, and reads from them with samtools' wgsim."""

import random
import subprocess
from pathlib import Path

DATA = Path("data")
GENOMES = {"phage": 50_000, "yeast": 12_000_000}
# The genome and the number of reads in each file. The first delivery of 008 is incomplete.
READS = {
    "007_L1": ("phage", 2000),
    "007_L2": ("phage", 2000),
    "008_L1": ("phage", 500),
    "008_L1.corrected": ("phage", 2000),
    "009_L1.again": ("phage", 2000),
    "010_L1": ("yeast", 2000),
}

DATA.mkdir(exist_ok=True)
for name, length in GENOMES.items():
    bases = random.Random(name).randbytes(length).translate(b"ACGT" * 64)
    (DATA / f"{name}.fa").write_bytes(b">%b\n%b\n" % (name.encode(), bases))
for seed, (name, (genome, count)) in enumerate(READS.items(), start=1):
    reads, reference = DATA / f"{name}.fq", DATA / f"{genome}.fa"
    command = ["wgsim", "-N", str(count), "-S", str(seed), reference, reads, "/dev/null"]
    subprocess.run(command, capture_output=True, check=True)
    subprocess.run(["gzip", "--force", reads], check=True)
(DATA / "009_L1.fq.gz").write_bytes((DATA / "009_L1.again.fq.gz").read_bytes()[:20_000])
