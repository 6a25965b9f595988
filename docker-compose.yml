# Postgres, a migration, the API on http://127.0.0.1:8000 and two workers.
#
#   docker compose up --build --detach
#   docker compose exec api perdure keys create --tenant default --name me --role admin
#
# PERDURE_PROJECT names the folder that holds your perdure.yaml. Set POSTGRES_PASSWORD before the first start.

x-perdure: &perdure
  build: .
  init: true
  restart: unless-stopped
  # Longer than the 25 s that a worker takes at most to drain (PERDURE_DRAIN_SECONDS).
  stop_grace_period: 40s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - ${PERDURE_PROJECT:-./examples/demo}:/config:ro
  environment:
    PERDURE_DATABASE_URL: postgresql://perdure@postgres:5432/perdure
    # Kept out of the URL, so that it may hold any character.
    PGPASSWORD: ${POSTGRES_PASSWORD:-perdure}
    # Passed on when they are set. Add the variables that your config uses.
    PERDURE_SECRET_KEY:
    PERDURE_OPERATOR_KEY:
    OPENAI_API_KEY:
    ANTHROPIC_API_KEY:
    GEMINI_API_KEY:
  depends_on:
    migrate:
      condition: service_completed_successfully

x-healthcheck: &healthcheck
  interval: 10s
  timeout: 5s
  retries: 3
  start_period: 60s

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: perdure
      POSTGRES_DB: perdure
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-perdure}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      <<: *healthcheck
      # Over TCP: while the image sets up a new database, a temporary server answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, perdure]
      interval: 2s

  migrate:
    <<: *perdure
    command: [migrate]
    restart: "no"
    depends_on:
      postgres:
        condition: service_healthy

  api:
    <<: *perdure
    command: [serve, --config, /config/perdure.yaml, --host, 0.0.0.0, --port, "8000", --no-worker]
    ports:
      - 127.0.0.1:${PERDURE_PORT:-8000}:8000
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/readyz')"]

  worker:
    <<: *perdure
    command: [worker, --config, /config/perdure.yaml, --health-port, "8001"]
    deploy:
      replicas: 2
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8001/healthz')"]

volumes:
  postgres:
