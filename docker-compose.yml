# Needs POSTGRES_PASSWORD and WIDEFOLD_API_KEYS, from the environment or from a file named .env.
# Other settings in .env are passed to the API and the workers. See docs/operations.md.
name: widefold

x-widefold: &widefold
  build: .
  init: true
  env_file:
    - path: .env
      required: false
  environment: &database
    WIDEFOLD_DATABASE_URL: postgresql://widefold@postgres/widefold
    # Separate from the URL, so that it may contain any character.
    PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD to a long random string}
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

x-service: &service
  <<: *widefold
  restart: unless-stopped
  stop_grace_period: 30s # longer than WIDEFOLD_DRAIN_SECONDS
  depends_on:
    migrate:
      condition: service_completed_successfully

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: widefold
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD to a long random string}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Uses TCP, which is disabled while the image initializes the database.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=widefold]
      interval: 2s
      start_period: 2m

  migrate:
    <<: *widefold
    command: [migrate]
    healthcheck:
      disable: true
    depends_on:
      postgres:
        condition: service_healthy

  api: # uses the image's health check
    <<: *service
    command: [serve, --host, 0.0.0.0, --job-workers, "0"]
    environment:
      <<: *database
      WIDEFOLD_API_KEYS: ${WIDEFOLD_API_KEYS:?Set WIDEFOLD_API_KEYS to a long random string}
      WIDEFOLD_PREDICT_KEYS: ${WIDEFOLD_PREDICT_KEYS:-}
    ports:
      - ${PUBLISH:-127.0.0.1:8000}:8000

  worker:
    <<: *service
    command: [worker]
    cpu_shares: 128 # of 1024; prioritizes the API, since niceness has no effect across containers
    healthcheck:
      # Each successful heartbeat updates this file's modification time.
      test: [CMD-SHELL, "find /tmp -maxdepth 1 -name 'widefold-worker_*.lock' -mmin -1 | grep -q ."]
      interval: 10s
      start_period: 5m

volumes:
  database:
