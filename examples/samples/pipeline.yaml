# Needs minimap2 and samtools. In this folder, with `fairq up` running:
#
#   python3 make_data.py
#   fairq submit --sheet samples.csv -f pipeline.yaml --wait
#
# Sample 009 fails, as its reads are cut short, and 010 runs out of memory. In samples.csv give 009
# the file data/009_L1.again.fq.gz, and here give `align` 1Gi. Sample 008 succeeded, but a corrected
# file has come for it. Put that in place, and run only what is left or out of date:
#
#   cp data/008_L1.corrected.fq.gz data/008_L1.fq.gz
#   fairq submit --sheet samples.csv -f pipeline.yaml --resume last --wait
name: coverage
jobs:
  - name: prepare
    command: mkdir -p lanes results

  - name: align
    after: [prepare]
    memory: 64Mi
    command: |
      gzip --test {reads}
      minimap2 -t 1 -ax sr {reference} {reads} | samtools sort -m 16M -o lanes/{sample}_{lane}.bam

  - name: merge
    per: sample
    after_each: [align]
    command: samtools merge -f -o results/{sample}.bam lanes/{sample}_{lane...}.bam

  - name: coverage
    after_each: [merge]
    command: samtools coverage --no-header results/{sample}.bam > results/{sample}.coverage

  - name: report
    after: [coverage]
    command: cd results && grep -H '' {sample...}.coverage | cut -f 1,4,6 > report.tsv
