# The image for config/job.yaml. The build needs 9 GB of memory.
FROM rust:1.95-trixie AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out

FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /out/bin/rollcage /usr/local/bin/rollcage
COPY LICENSE /usr/share/doc/rollcage/LICENSE
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/rollcage"]
