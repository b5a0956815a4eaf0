# docker build -t qualm .
# docker build -t qualm:probe --build-arg PROBE=cpu .    adds the probe; PROBE=cuda for NVIDIA GPUs
ARG PYTHON_IMAGE=python:3.11-slim-bookworm

FROM ${PYTHON_IMAGE} AS build
ARG PROBE=none
# On Linux, PyPI's torch brings several gigabytes of CUDA libraries.
ARG TORCH_CPU_INDEX=https://download.pytorch.org/whl/cpu
WORKDIR /src
COPY constraints.txt pyproject.toml README.md ./
COPY detectors detectors
COPY gateway gateway
RUN python -m venv /opt/qualm \
    && install="/opt/qualm/bin/pip install --no-cache-dir --constraint constraints.txt" \
    && case "$PROBE" in \
        none) $install . ;; \
        cpu) $install --no-deps --index-url "$TORCH_CPU_INDEX" torch && $install ".[probe]" ;; \
        cuda) $install ".[probe]" ;; \
        *) echo "PROBE must be none, cpu or cuda" >&2 && exit 1 ;; \
    esac

FROM ${PYTHON_IMAGE}
RUN useradd --uid 10001 --user-group --no-log-init --home-dir /data qualm \
    && install --directory --owner qualm --group qualm /data
COPY --from=build /opt/qualm /opt/qualm
COPY deploy/config.yaml /etc/qualm/config.yaml
ENV PATH=/opt/qualm/bin:$PATH \
    XDG_CACHE_HOME=/data/cache
USER 10001:10001
# The SQLite log and downloaded models.
WORKDIR /data
VOLUME /data
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["qualm"]
CMD ["serve", "--config", "/etc/qualm/config.yaml", "--host", "0.0.0.0", "--port", "8080"]
