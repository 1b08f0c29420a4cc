# From this folder, on a shared file system, with PyTorch on your PATH:
#     fairq submit -f train.yaml --wait
name: training
jobs:
  - command: >
      torchrun --nnodes $FAIRQ_NODES --node-rank $FAIRQ_NODE_RANK
      --master-addr $MASTER_ADDR --master-port $MASTER_PORT train.py
    nodes: 2
    cpu: 2
    timeout: 1h
    signal: {name: USR1, before: 2m}
    retries: 2
