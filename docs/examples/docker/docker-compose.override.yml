# Put this beside CLIProxyAPI's own docker-compose.yml, which mounts ./plugins. Compose reads both.
services:
  cli-proxy-api:
    command: [sh, plugins/start.sh, ./CLIProxyAPI]
    # Docker's own 10 seconds are too few for a slow refresh.
    stop_grace_period: 1m

  # docker compose run --rm build-plugins
  build-plugins:
    # The server's image is Debian bookworm too, so what is built here runs there.
    image: node:22-bookworm
    profiles: [build]
    volumes:
      - ${CLI_PROXY_PLUGIN_PATH:-./plugins}:/CLIProxyAPI/plugins
    working_dir: /CLIProxyAPI/plugins
    command: [sh, build.sh]
