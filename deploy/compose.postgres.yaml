# The cloud on PostgreSQL, which suits a fleet. Put a bundle in deploy/config/model and tokens in
# deploy/config/tokens.toml, then run
# `POSTGRES_PASSWORD=… docker compose -f deploy/compose.postgres.yaml up`.
name: sidewire

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: sidewire
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Choose a password for the store}
    volumes: [postgres:/var/lib/postgresql/data]
    restart: unless-stopped

  cloud:
    build: { context: .., dockerfile: deploy/Dockerfile, target: cloud }
    environment:
      SIDEWIRE_STORE: postgres://sidewire@postgres:5432/postgres
      PGPASSWORD: ${POSTGRES_PASSWORD}
      SIDEWIRE_RESULTS_RETENTION: 90d
    # Before publishing beyond loopback, set SIDEWIRE_TLS_CERT and SIDEWIRE_TLS_KEY.
    ports: ["127.0.0.1:7433:7433"]
    volumes: [./config:/etc/sidewire:ro]
    read_only: true
    cap_drop: [ALL]
    depends_on: [postgres]
    restart: unless-stopped

volumes:
  postgres:
