"""Makes random genomes in data/, and reads from them with samtools' wgsim."""

import random
import subprocess
from pathlib import Path

DATA = Path("data")
GENOMES = {"phage": 50_000, "yeast": 12_000_000}
SAMPLES = {"007": "phage", "008": "phage", "009-again": "phage", "010": "yeast"}

DATA.mkdir(exist_ok=True)
for name, length in GENOMES.items():
    bases = random.Random(name).randbytes(length).translate(b"ACGT" * 64)
    (DATA / f"{name}.fa").write_bytes(b">%b\n%b\n" % (name.encode(), bases))
for seed, (sample, genome) in enumerate(SAMPLES.items(), start=1):
    reads = DATA / f"{sample}.fq"
    command = ["wgsim", "-N", "2000", "-S", str(seed), DATA / f"{genome}.fa", reads, "/dev/null"]
    subprocess.run(command, capture_output=True, check=True)
    subprocess.run(["gzip", "--force", reads], check=True)
(DATA / "009.fq.gz").write_bytes((DATA / "009-again.fq.gz").read_bytes()[:20_000])
