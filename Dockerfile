# The static binary and nothing else. docs/deployment.md says how to run it.
# This file has not been built: the project's checks run without a Docker engine.
FROM rust:1-alpine AS build
RUN apk add --no-cache musl-dev
WORKDIR /source
COPY . .
RUN cargo build --release --locked && mkdir /empty

FROM scratch
COPY --from=build /source/target/release/leasehold /leasehold
COPY --from=build --chown=65532:65532 /empty /data
USER 65532:65532
VOLUME /data
# On this address the server refuses to start without a password.
ENV LEASEHOLD_BIND=0.0.0.0 LEASEHOLD_DIR=/data
EXPOSE 6379
HEALTHCHECK CMD ["/leasehold", "health"]
ENTRYPOINT ["/leasehold"]
CMD ["serve"]
