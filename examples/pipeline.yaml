# fairq submit -f examples/pipeline.yaml --wait
name: squares
jobs:
  - name: prepare
    command: mkdir -p squares
  - name: square
    command: echo $((FAIRQ_RANK * FAIRQ_RANK)) > squares/$FAIRQ_RANK
    count: 10
    cpu: 0.5
    after: [prepare]
  - name: report
    command: cat squares/*; rm -r squares
    after: [square]
    always_run: true
