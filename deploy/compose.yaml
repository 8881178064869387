# The three services, Redis and the gateway on one machine, at 127.0.0.1:50051:
#   export POLICYLENS_API_KEY=$(openssl rand -hex 20)
#   docker compose --file deploy/compose.yaml up --build
name: policylens

x-container: &container
  user: "65532:65532"
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  tmpfs: [/tmp]
  restart: unless-stopped
  stop_grace_period: 30s

x-server: &server
  <<: *container
  build: {context: .., dockerfile: deploy/docker/Dockerfile, target: cpu}
  environment:
    POLICYLENS_API_KEYS: ${POLICYLENS_API_KEY:?set it to a secret of 16 or more characters}:admin
    POLICYLENS_REDIS: redis://redis:6379
  volumes: [store:/var/lib/policylens]
  expose: [50051]
  depends_on: [redis]

services:
  inference:
    <<: *server
    command: [serve, inference]

  summarizer:
    <<: *server
    command: [serve, summarizer]

  training:
    <<: *server
    build: {context: .., dockerfile: deploy/docker/Dockerfile, target: train, args: [PIP_EXTRA_INDEX_URL]}
    command: [serve, training]

  redis:
    <<: *container
    image: redis:7.4-alpine
    entrypoint: [redis-server, --bind, 0.0.0.0, --port, "6379", --protected-mode, "no", --save, ""]
    expose: [6379]

  gateway:
    <<: *container
    image: nginx:1.30.0-alpine
    entrypoint: [nginx, -e, stderr, -c, /etc/gateway/nginx.conf]
    ports: ["127.0.0.1:50051:50051"]
    expose: [50051]
    volumes:
      - ./helm/files/nginx.conf:/etc/gateway/nginx.conf:ro
      - ./docker/listen.conf:/etc/gateway/listen.conf:ro
      - ./docker/upstreams.conf:/etc/gateway/upstreams.conf:ro
    depends_on:  # nginx looks their addresses up once, so it restarts with them
      inference: &upstream {condition: service_started, restart: true}
      summarizer: *upstream
      training: *upstream

volumes:
  store:
