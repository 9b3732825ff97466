# From the repository's root:
#   docker build -f deploy/Dockerfile --target edge -t sidewire-edge .
#   docker build -f deploy/Dockerfile --target cloud -t sidewire-cloud .

FROM rust:1.94-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p sidewire-cloud
RUN cargo build --profile small --locked -p sidewire-edge --no-default-features

FROM python:3.12-slim-bookworm AS onnxruntime
COPY deploy/fetch-onnxruntime /
RUN /fetch-onnxruntime /runtime

FROM debian:bookworm-slim AS base
COPY --from=onnxruntime /runtime/ /usr/local/
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
RUN install -d -o 10001 -g 10001 /var/lib/sidewire
ENV ORT_DISABLE_TELEMETRY=1 SIDEWIRE_RUNTIME=ort SIDEWIRE_LOG_JSON=true SIDEWIRE_MODEL=/etc/sidewire/model
USER 10001:10001
VOLUME /var/lib/sidewire

# Set SIDEWIRE_CLOUD and SIDEWIRE_DEVICE, and write JSON Lines to its standard input.
FROM base AS edge
COPY --from=build /source/target/small/sidewire-edge /usr/local/bin/
ENV SIDEWIRE_SPOOL=/var/lib/sidewire/spool SIDEWIRE_INPUT=-
ENTRYPOINT ["sidewire-edge"]

FROM base AS cloud
COPY --from=build /source/target/release/sidewire-cloud /usr/local/bin/
ENV SIDEWIRE_LISTEN=0.0.0.0:7433 SIDEWIRE_STORE=/var/lib/sidewire/cloud.db SIDEWIRE_TOKENS=/etc/sidewire/tokens.toml
EXPOSE 7433
ENTRYPOINT ["sidewire-cloud"]
