name: pods
provider:
  kind: kubernetes
  namespace: fairq-workers
  image: fairq
  # Jobs in one pod are not kept apart. Where they must be, use `private: true`.
  worker_args: [--trust-users]
  template:
    spec:
      terminationGracePeriodSeconds: 600
      securityContext: {runAsNonRoot: true, runAsUser: 7420}
instance: {cpu: 8, memory: 16Gi}
memory_per_core: 2Gi
max_instances: 20
boot_timeout: 10m
