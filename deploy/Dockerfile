# From the repository's root: docker build -f deploy/Dockerfile -t nearcache:0.1.0 .
FROM rust:1.100-trixie AS build
WORKDIR /build
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/build/target \
    cargo build --release --locked --bin nearcache && strip -o /nearcache target/release/nearcache

# The C library of the same Debian release, and root certificates. No shell.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /nearcache /usr/local/bin/nearcache
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
EXPOSE 6380 9380
ENTRYPOINT ["/usr/local/bin/nearcache"]
