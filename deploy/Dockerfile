# Builds from source what `drover image` packs from a binary, as for another architecture. From the repository's root:
#   docker build --file deploy/Dockerfile --tag drover:0.1.0 .
# With --target resizer, one that can take the place of the stock csi-resizer image.

FROM rust:1.95-slim-bookworm AS build
WORKDIR /drover
COPY . .
RUN cargo build --release --locked

# The same Debian release as above, so the binary finds the glibc that it was linked against.
FROM debian:bookworm-slim AS runtime
# For a cluster whose certificate is from a public authority, and whose kubeconfig therefore names none.
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates && rm -r /var/lib/apt/lists
COPY --from=build /drover/target/release/drover /usr/local/bin/drover

# As root, like the stock image, since most drivers let nobody else connect to their socket.
FROM runtime AS resizer
ENTRYPOINT ["drover", "resizer"]

FROM runtime
# Numeric, so that the kubelet can check runAsNonRoot.
USER 65532:65532
CMD ["drover", "daemon"]
