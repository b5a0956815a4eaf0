# Two gateways on one PostgreSQL, on ports 8080 and 8081. See docs/deployment.md.
name: qualm

x-gateway: &gateway
  build:
    context: ../..
    args:
      PROBE: ${QUALM_PROBE:-none}
  environment:
    QUALM_UPSTREAM: ${QUALM_UPSTREAM:-https://api.openai.com/v1}
    QUALM_ADMIN_KEY: ${QUALM_ADMIN_KEY:?set it to a long random string}
    QUALM_CHAIN_KEY: ${QUALM_CHAIN_KEY:?set it to a long random string, and keep it}
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a long random string}
  volumes:
    - ./config.yaml:/etc/qualm/config.yaml:ro
    - models:/data
  depends_on:
    postgres:
      condition: service_healthy
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 75s  # drain_timeout, and then the last commit
  restart: unless-stopped

services:
  gateway-1:
    <<: *gateway
    ports: ["127.0.0.1:8080:8080"]

  gateway-2:
    <<: *gateway
    ports: ["127.0.0.1:8081:8080"]

  postgres:
    image: postgres:15-bookworm
    environment:
      POSTGRES_USER: qualm
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a long random string}
    volumes:
      - audit:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that initialises the data listens on its socket only.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=qualm]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  audit:
  models:
