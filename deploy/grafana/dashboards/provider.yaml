apiVersion: 1
providers:
  - {name: fairq, folder: fairq, type: file, options: {path: /etc/grafana/provisioning/dashboards}}
