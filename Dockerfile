# The router and its bench tool. This file has not been built: the project is tested without a container engine.
#
#   docker build -t shardbridge .
#   docker run -v "$PWD/bridge.yaml:/etc/shardbridge/bridge.yaml:ro" -v shardbridge:/var/lib/shardbridge shardbridge

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path tools --root /install

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 shardbridge \
    && install -d -o shardbridge -m 700 /var/lib/shardbridge
COPY --from=build /install/bin/ /usr/local/bin/
USER 10001
# The outbox and the dead letters. Without a lasting volume they go with the container.
VOLUME /var/lib/shardbridge
HEALTHCHECK --interval=10s --start-period=30s CMD ["shardbridge", "health", "--data-dir", "/var/lib/shardbridge"]
ENTRYPOINT ["shardbridge", "--data-dir", "/var/lib/shardbridge"]
CMD ["run", "-c", "/etc/shardbridge/bridge.yaml"]
