# See docs/cluster/deploy.md for the variables, which go in .env beside this file.
name: fairq

x-fairq: &fairq
  image: fairq
  pull_policy: never
  restart: unless-stopped

x-server: &server
  <<: *fairq
  depends_on: {database: {condition: service_healthy}}
  # One volume, for the storage and the secret key that the servers share.
  volumes: ["server:/var/lib/fairq"]
  healthcheck:
    test: [CMD, python, -c, "import ssl, urllib.request as u; u.urlopen('https://127.0.0.1:7420/readyz', context=ssl.create_default_context(cafile='/var/lib/fairq/certificate.pem'))"]
    interval: 10s
    start_period: 10m  # It may have a database to migrate.

x-server-environment: &server-environment
  FAIRQ_DB: mysql://fairq:${DATABASE_PASSWORD:?}@database/fairq
  FAIRQ_ADMIN_TOKEN: ${FAIRQ_ADMIN_TOKEN:?}
  FAIRQ_WORKER_URL: https://server-1:7420,https://server-2:7420

services:
  database:
    image: mariadb:10.11
    restart: unless-stopped
    environment:
      MARIADB_DATABASE: fairq
      MARIADB_USER: fairq
      MARIADB_PASSWORD: ${DATABASE_PASSWORD:?}
      MARIADB_RANDOM_ROOT_PASSWORD: "1"
    volumes: ["database:/var/lib/mysql"]
    healthcheck:
      test: [CMD, healthcheck.sh, --connect, --innodb_initialized]
      interval: 5s
      start_period: 10m

  server-1:
    <<: *server
    # Only one service may build a tag.
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    environment: {<<: *server-environment, FAIRQ_ADVERTISE_URL: "https://server-1:7420"}
    ports: ["127.0.0.1:7420:7420"]

  server-2:
    <<: *server
    environment: {<<: *server-environment, FAIRQ_ADVERTISE_URL: "https://server-2:7420"}
    ports: ["127.0.0.1:7421:7420"]

  worker:
    <<: *fairq
    profiles: [workers]
    # A container's default profile allows no sandbox, so these jobs are not kept apart.
    command: [worker, --url, "https://server-1:7420", --url, "https://server-2:7420", --cores, "2", --memory, 4Gi, --trust-users]
    environment: {FAIRQ_TOKEN: "${WORKER_TOKEN:-}"}
    stop_grace_period: 10m
    deploy: {replicas: 2}

  # It hands Prometheus the servers' certificate, and nothing else of their volume.
  certificate:
    <<: *fairq
    restart: "no"
    user: root
    depends_on: {server-1: {condition: service_healthy}}
    entrypoint: [install, -m, "644", /var/lib/fairq/certificate.pem, /certificate/fairq.pem]
    volumes: ["server:/var/lib/fairq:ro", "certificate:/certificate"]

  prometheus:
    depends_on: {certificate: {condition: service_completed_successfully}}
    image: prom/prometheus:v2.53.0
    restart: unless-stopped
    volumes: ["../prometheus:/etc/prometheus:ro", "prometheus:/prometheus", "certificate:/certificate:ro"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:11.1.0
    restart: unless-stopped
    environment: {GF_SECURITY_ADMIN_PASSWORD: "${GRAFANA_PASSWORD:?}"}
    volumes: ["../grafana:/etc/grafana/provisioning:ro", "grafana:/var/lib/grafana"]
    ports: ["127.0.0.1:3000:3000"]

volumes: {database: {}, server: {}, certificate: {}, prometheus: {}, grafana: {}}
