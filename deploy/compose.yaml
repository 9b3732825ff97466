# The cloud on Valkey. Put a bundle in deploy/config/model and tokens in deploy/config/tokens.toml,
# then run `docker compose -f deploy/compose.yaml up`.
name: sidewire

services:
  valkey:
    image: valkey/valkey:8
    command: [valkey-server, --appendonly, "yes", --appendfsync, always, --maxmemory, 2gb, --maxmemory-policy, noeviction]
    volumes: [valkey:/data]
    restart: unless-stopped

  cloud:
    build: { context: .., dockerfile: deploy/Dockerfile, target: cloud }
    environment:
      SIDEWIRE_STORE: redis://valkey:6379
      # Results live in Valkey's memory: 2 GB hold about 5,000,000.
      SIDEWIRE_RESULTS_RETENTION: 7d
    # Before publishing beyond loopback, set SIDEWIRE_TLS_CERT and SIDEWIRE_TLS_KEY.
    ports: ["127.0.0.1:7433:7433"]
    volumes: [./config:/etc/sidewire:ro]
    read_only: true
    cap_drop: [ALL]
    depends_on: [valkey]
    restart: unless-stopped

volumes:
  valkey:
