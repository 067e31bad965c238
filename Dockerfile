FROM python:3.11-slim AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
RUN python -m venv /opt/widefold
COPY requirements.txt ./
RUN /opt/widefold/bin/pip install -r requirements.txt
COPY pyproject.toml README.md LICENSE ./
COPY app app
COPY widefold widefold
COPY migrations migrations
RUN /opt/widefold/bin/pip install --no-deps .

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home widefold \
    && install -d -o widefold -g widefold /data /var/cache/widefold
COPY --from=build /opt/widefold /opt/widefold
ENV PATH=/opt/widefold/bin:$PATH \
    MPLCONFIGDIR=/var/cache/widefold/matplotlib \
    NUMBA_CACHE_DIR=/var/cache/widefold \
    WIDEFOLD_DATA_DIR=/data
USER 10001
WORKDIR /data
# Kernels are compiled for the build host's CPU. Other CPUs recompile them into NUMBA_CACHE_DIR.
RUN python -c "import matplotlib.font_manager; \
from app.core.artifact.warmup import warm_up_prediction; warm_up_prediction(); \
from app.core.training.pipeline import warm_up_training; warm_up_training(); \
from app.readers.read import warm_up_readers; warm_up_readers()"
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=10s --start-period=5m \
    CMD ["python", "-c", "from http.client import HTTPConnection; api = HTTPConnection('127.0.0.1', 8000); api.request('GET', '/health/ready'); raise SystemExit(api.getresponse().status != 200)"]
ENTRYPOINT ["widefold"]
CMD ["serve", "--host", "0.0.0.0"]
