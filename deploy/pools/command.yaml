# Google Compute Engine, through gcloud. UNTRIED: it has never run against that cloud.
name: gce
provider:
  kind: command
  create:
    - sh
    - -c
    - >-
      gcloud compute instances create "$FAIRQ_INSTANCE" --zone=europe-west1-b
      --machine-type=n2-standard-8 --image-family=fairq-worker --no-service-account --no-scopes
      --labels="fairq-cluster=$FAIRQ_CLUSTER" --metadata-from-file=startup-script=/dev/stdin
  list:
    - sh
    - -c
    - gcloud compute instances list --filter="labels.fairq-cluster=$FAIRQ_CLUSTER" --format="value(name)"
  delete:
    - sh
    - -c
    - gcloud compute instances delete "$FAIRQ_INSTANCE" --zone=europe-west1-b --quiet
  command: [/opt/fairq/bin/fairq]
  worker_args: [--runtime=sandbox]
instance: {cpu: 8, memory: 30Gi}
boot_timeout: 10m
