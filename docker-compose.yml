# `make .env` generates the secrets; there are no defaults. See docs/deployment.md.
name: smallhours

x-service: &service
  build: .
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    postgres: {condition: service_healthy}

x-healthcheck: &healthcheck
  interval: 10s
  timeout: 5s
  start_period: 60s

x-settings: &settings
  SMALLHOURS_DATABASE_URL: postgresql://smallhours:${POSTGRES_PASSWORD:?run `make .env`}@postgres/smallhours
  SMALLHOURS_SCHEDULER_ADDR: scheduler:7451
  SMALLHOURS_RUNNER_ADDR: runner:7452
  SMALLHOURS_GRANTS_ADDR: grants:7453
  # The services talk on this project's own network, and their ports are published on loopback.
  SMALLHOURS_ALLOW_PLAINTEXT: ${SMALLHOURS_ALLOW_PLAINTEXT:-on}
  # With no value, a setting is passed on only if your shell or .env has it. They are listed one by
  # one because `env_file` would give every service every secret.
  SMALLHOURS_DATABASE_CONNECTIONS:
  SMALLHOURS_DATABASE_POOLER:
  SMALLHOURS_TLS_CERT:
  SMALLHOURS_TLS_KEY:
  SMALLHOURS_TLS_CA:
  SMALLHOURS_TLS_CLIENT_AUTH:
  SMALLHOURS_DRAIN_TIME:
  SMALLHOURS_USER_RATE:
  SMALLHOURS_SERVICE_RATE:
  SMALLHOURS_MAX_STREAMS:
  SMALLHOURS_METRICS_ADDR:
  SMALLHOURS_LOG_LEVEL:
  OTEL_EXPORTER_OTLP_ENDPOINT:
  OTEL_TRACES_SAMPLER:
  OTEL_TRACES_SAMPLER_ARG:
  GRPC_VERBOSITY:

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    command: [postgres, -c, shared_buffers=256MB, -c, max_wal_size=2GB, -c, max_connections=300, -c, jit=off]
    shm_size: 256mb
    environment:
      POSTGRES_USER: smallhours
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run `make .env`}
      POSTGRES_INITDB_ARGS: --encoding=UTF8 --locale=C
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      <<: *healthcheck
      # Over TCP, because the image's first start answers on the socket before it is set up.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=smallhours]

  grants:
    <<: *service
    command: [serve, grants]
    ports: ["127.0.0.1:7453:7453"]
    environment:
      <<: *settings
      SMALLHOURS_LISTEN: 0.0.0.0:7453
      SMALLHOURS_GRANT_KEYS: ${SMALLHOURS_GRANT_KEYS:?run `make .env`}
      SMALLHOURS_MINT_SECRET: ${SMALLHOURS_MINT_SECRET:?run `make .env`}
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -m, smallhours.stack.health, grants]

  runner:
    <<: *service
    command: [serve, runner]
    ports: ["127.0.0.1:7452:7452"]
    # Longer than the runner waits for running turns.
    stop_grace_period: 60s
    environment:
      <<: *settings
      SMALLHOURS_LISTEN: 0.0.0.0:7452
      WORKER_SHARED_SECRET: ${WORKER_SHARED_SECRET:?run `make .env`}
      SMALLHOURS_RUNNER_SECRET: ${SMALLHOURS_RUNNER_SECRET:?run `make .env`}
      SMALLHOURS_CONNECTOR_KEYS: ${SMALLHOURS_CONNECTOR_KEYS:?run `make .env`}
      SMALLHOURS_MODEL:
      SMALLHOURS_MODEL_BASE_URL:
      SMALLHOURS_MODEL_PRICE:
      SMALLHOURS_FETCH_ALLOW:
      SMALLHOURS_RUN_LEASE:
      SMALLHOURS_APPROVAL_TIMEOUT:
      SMALLHOURS_MAX_RUNS:
      SMALLHOURS_MAX_RUNS_PER_USER:
      SMALLHOURS_MAX_RUNS_PER_REPLICA:
      SMALLHOURS_RUN_RETENTION:
      SMALLHOURS_EVENT_RETENTION:
      SMALLHOURS_MESSAGE_RETENTION:
      SMALLHOURS_SNAPSHOT_RETENTION:
      SMALLHOURS_FEED_RETENTION:
      SMALLHOURS_WEBHOOK_BACKOFF:
      OPENAI_API_KEY:
      ANTHROPIC_API_KEY:
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -m, smallhours.stack.health, runner]

  scheduler:
    <<: *service
    command: [serve, scheduler]
    ports: ["127.0.0.1:7451:7451"]
    environment:
      <<: *settings
      SMALLHOURS_LISTEN: 0.0.0.0:7451
      SMALLHOURS_MINT_SECRET: ${SMALLHOURS_MINT_SECRET:?run `make .env`}
      WORKER_SHARED_SECRET: ${WORKER_SHARED_SECRET:?run `make .env`}
      SMALLHOURS_RUNNER_SECRET: ${SMALLHOURS_RUNNER_SECRET:?run `make .env`}
      SMALLHOURS_MIN_INTERVAL:
      SMALLHOURS_MAX_ENABLED_PER_USER:
      SMALLHOURS_SWEEP:
      SMALLHOURS_SWEEP_PERIOD:
      SMALLHOURS_FIRING_RETENTION:
      SERVER_INTERNAL_URL:
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -m, smallhours.stack.health, scheduler]

volumes:
  postgres:
