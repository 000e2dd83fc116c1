name: windrow

x-app: &app
  build:
    context: ../..
    dockerfile: samples/deploy/Dockerfile
  restart: unless-stopped
  depends_on:
    redis:
      condition: service_healthy
  environment:
    WINDROW_STORE: redis://:${REDIS_PASSWORD:?Set REDIS_PASSWORD to letters and digits}@redis:6379

services:
  redis:
    image: redis:7
    command: >
      redis-server --appendonly yes --appendfsync always --maxmemory 1gb
      --maxmemory-policy noeviction --requirepass ${REDIS_PASSWORD}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    restart: unless-stopped
    volumes: [redis:/data]
    healthcheck:
      test: redis-cli ping | grep -q PONG
      interval: 2s

  # Each advertises its container's address.
  silo:
    <<: *app
    deploy:
      replicas: 3
    # Longer than the drain, which is 30 s.
    stop_grace_period: 45s

  dashboard:
    <<: *app
    command: windrow dashboard --host 0.0.0.0 --port 7401
    ports: ["127.0.0.1:7401:7401"]
    healthcheck:
      disable: true

volumes:
  redis:
