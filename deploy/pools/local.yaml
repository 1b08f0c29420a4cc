name: extra
provider: {kind: local}
instance: {cpu: 2}
max_instances: 4
idle_timeout: 1m
