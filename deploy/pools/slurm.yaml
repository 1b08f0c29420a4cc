name: hpc
provider:
  kind: slurm
  partition: batch
  account: lab
  time_limit: 12h
  worker_args: [--runtime=sandbox]
instance: {cpu: 32, memory: 120Gi}
max_instances: 10
boot_timeout: 1d
