# docker build --tag loadline .                               the binary alone
# docker build --target chromium --tag loadline:chromium .    with a browser for `serve worker`

# Keep the two on one Debian release, because the binary links against its C library.
ARG BUILD_IMAGE=rust:1-trixie
ARG BASE_IMAGE=debian:trixie-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package loadline

FROM ${BASE_IMAGE} AS base
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/*
COPY LICENSE* /usr/share/doc/loadline/
ENTRYPOINT ["loadline"]

FROM base AS chromium
RUN apt-get update \
    && apt-get install --yes --no-install-recommends chromium \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/loadline /usr/local/bin/

# Last, so that it is the default.
FROM base AS plain
COPY --from=build /source/target/release/loadline /usr/local/bin/
