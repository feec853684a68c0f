# A team's store and its web page. See docs/team-server.md.
name: moorage

services:
  database:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: owner
      POSTGRES_DB: team
      POSTGRES_PASSWORD: ${OWNER_PASSWORD:?put OWNER_PASSWORD in the file .env}
    ports:
      - ${LISTEN_ADDRESS:-127.0.0.1}:5432:5432
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the image first starts a temporary server that has only a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, owner, --dbname, team]
      interval: 2s
      retries: 30

  server:
    build: .
    restart: unless-stopped
    depends_on:
      database:
        condition: service_healthy
    environment:
      MOORAGE_STORE: postgresql://owner@database/team
      PGPASSWORD: ${OWNER_PASSWORD}
    ports:
      - ${LISTEN_ADDRESS:-127.0.0.1}:7466:7466
    volumes:
      - server:/data
    stop_grace_period: 40s
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 7466)).close()"]
      interval: 5s
      retries: 12

volumes:
  database:
  server:
