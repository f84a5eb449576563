# The walrill command, and nothing else. From the repository's root:
#
#   docker build -f deploy/Dockerfile -t walrill .
#
# For the Iceberg destination, add --build-arg MODULE=lake.

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
ARG MODULE=.
ARG TARGETOS
ARG TARGETARCH
ENV CGO_ENABLED=0 GOFLAGS=-trimpath GOOS=$TARGETOS GOARCH=$TARGETARCH
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    go -C "$MODULE" build -ldflags "-s -w" -o /image/usr/local/bin/walrill ./cmd/walrill \
    && mkdir -p /image/usr/share/doc/walrill \
    && cp LICENSE /image/usr/share/doc/walrill/ \
    && scripts/licenses "$MODULE" >/image/usr/share/doc/walrill/THIRD_PARTY_LICENSES
RUN install -D -m 644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt \
    && install -d -m 1777 /image/tmp \
    && install -d /volume \
    && echo "walrill:x:65532:65532::/var/lib/walrill:/sbin/nologin" >/image/etc/passwd

FROM scratch
COPY --from=build /image/ /
COPY --from=build --chown=65532:65532 /volume/ /var/lib/walrill/
ENV PATH=/usr/local/bin
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
WORKDIR /var/lib/walrill
VOLUME /var/lib/walrill
EXPOSE 9090
ENTRYPOINT ["/usr/local/bin/walrill"]
CMD ["run", "--config", "/etc/walrill/walrill.yaml"]
