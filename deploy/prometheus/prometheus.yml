global: {scrape_interval: 15s, evaluation_interval: 15s}
rule_files: [rules.yml]
scrape_configs:
  # Each server by its own address, and not through a load balancer.
  - job_name: fairq
    scheme: https
    tls_config: {ca_file: /certificate/fairq.pem}  # As `fairq certificate` prints it.
    static_configs:
      - targets: ["server-1:7420", "server-2:7420"]
