# Walrill keeps one PostgreSQL equal to another. See docs/guides/containers.md.
name: walrill

x-postgres: &postgres
  image: postgres:18
  restart: unless-stopped
  environment:
    POSTGRES_DB: shop
    POSTGRES_PASSWORD: &password ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD to a password of your choice}
  healthcheck:
    # Over TCP, since the server that runs the first scripts listens only on its socket.
    test: [CMD, pg_isready, --host, 127.0.0.1, --username, postgres]
    interval: 2s
    retries: 30

services:
  source:
    <<: *postgres
    # Without the limit, the slot could fill this disk while Walrill is down.
    command: [postgres, -c, wal_level=logical, -c, max_slot_wal_keep_size=10GB]
    volumes:
      - source:/var/lib/postgresql
      - ./shop.sql:/docker-entrypoint-initdb.d/shop.sql:ro

  target:
    <<: *postgres
    volumes:
      - target:/var/lib/postgresql

  walrill:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    image: walrill
    pull_policy: build
    restart: unless-stopped
    depends_on:
      source: {condition: service_healthy}
      target: {condition: service_healthy}
    environment:
      PGPASSWORD: *password
    ports:
      # The page has no login.
      - 127.0.0.1:9090:9090
    volumes:
      - ./walrill.yaml:/etc/walrill/walrill.yaml:ro
      - walrill:/var/lib/walrill
      - /tmp
    # Longer than drain_timeout.
    stop_grace_period: 45s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  source:
  target:
  walrill:
