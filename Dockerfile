# docker build -t kvgate .
# docker run --rm -p 127.0.0.1::3301 -p 127.0.0.1::8080 kvgate     (see docs/install.md)

FROM debian:12-slim AS build
COPY . /src
RUN /src/tools/package /dist

FROM debian:12-slim
RUN --mount=from=build,source=/dist,target=/dist \
    apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates /dist/kvgate_*.deb \
    && rm -rf /var/lib/apt/lists/*
USER kvgate
WORKDIR /var/lib/kvgate
# A mapped port does not arrive on loopback. Only `kvgate dev` reads this.
ENV KVGATE_DEV_PUBLIC=1
EXPOSE 3000 3301 4500 8070 8080 8087 8098
ENTRYPOINT ["kvgate"]
CMD ["dev"]
