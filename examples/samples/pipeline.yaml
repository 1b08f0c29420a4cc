# Needs minimap2 and samtools. In this folder, with `fairq up` running:
#
#   python3 make_data.py
#   fairq submit --sheet samples.csv -f pipeline.yaml --wait
#
# Sample 009 fails, as its reads are cut short, and 010 runs out of memory. In samples.csv give 009
# the file data/009-again.fq.gz, and here give `align` 1Gi. Then run only what is left:
#
#   fairq submit --sheet samples.csv -f pipeline.yaml --resume 1 --wait
name: coverage
jobs:
  - name: prepare
    command: mkdir -p results

  - name: align
    after: [prepare]
    memory: 64Mi
    shell: bash -eo pipefail
    command: |
      gzip --test {reads}
      minimap2 -t 1 -ax sr {reference} {reads} | samtools sort -m 16M -o results/{sample}.bam

  - name: coverage
    after_each: [align]
    shell: bash -eo pipefail
    command: samtools coverage --no-header results/{sample}.bam > results/{sample}.coverage

  - name: report
    after: [coverage]
    command: cd results && grep -H '' *.coverage | cut -f 1,4,6 > report.tsv
