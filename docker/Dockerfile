# Targets: cpu, gpu, worker and test.
# The libraries come before the source, so that a change of source reuses their layers.
ARG BASE_IMAGE=debian:trixie-slim
# Only the worker target pulls it. Its version is that of apache-beam in requirements/runtime.txt.
ARG BEAM_IMAGE=docker.io/apache/beam_python3.13_sdk:2.78.0

FROM ${BASE_IMAGE} AS python
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libpython3.13 python3 tzdata \
    && rm -rf /var/lib/apt/lists/*

FROM python AS tools
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*
COPY docker/trusting /tools/bin/
RUN --mount=type=secret,id=certificates \
    python3 -m venv /build \
    && /tools/bin/trusting /build/bin/pip install --no-cache-dir uv==0.13.15 \
    && cp /build/bin/uv /tools/bin/
COPY requirements/runtime.txt /locks/
# The one library with no wheel for this Python is compiled here, so that no compiler reaches the images.
RUN --mount=type=secret,id=certificates \
    mkdir /tools/wheels \
    && grep -E '^(pyfarmhash|setuptools)==' /locks/runtime.txt >/locks/compiled.txt \
    && /tools/bin/trusting /build/bin/pip wheel --no-cache-dir --no-deps --wheel-dir /tools/wheels -r /locks/compiled.txt
COPY docker/install-locked /tools/bin/

FROM python AS libraries
ENV PATH=/opt/shapeline/bin:$PATH
COPY requirements/runtime.txt /opt/locks/
# A task cannot write bytecode, and would compile TensorFlow at every start. Importing compiles only what is used.
RUN --mount=type=bind,from=tools,source=/tools,target=/tools --mount=type=secret,id=certificates \
    /tools/bin/uv venv --no-cache --python /usr/bin/python3 /opt/shapeline \
    && /tools/bin/install-locked --requirement /opt/locks/runtime.txt \
    && rm -rf /opt/shapeline/lib/python*/site-packages/tensorflow/include \
    && python -c 'import apache_beam.runners.portability.fn_api_runner, catboost, fastapi, jinja2, keras, kfp, \
PIL.Image, prometheus_client, pyarrow.dataset, pydantic.main, rich.progress, scipy.optimize, sklearn.linear_model, \
sklearn.metrics, tensorflow, typer, uvicorn, xgboost, yaml' \
    && if [ "$(uname -m)" = x86_64 ]; then python -c 'import tensorflow_data_validation'; fi \
    && rm -rf /root/.keras
# EXTRA=pretrained adds what pretrained encoders need.
ARG EXTRA=
COPY requirements/pretrained.txt /opt/locks/
RUN --mount=type=bind,from=tools,source=/tools,target=/tools --mount=type=secret,id=certificates \
    [ -z "$EXTRA" ] || /tools/bin/install-locked --requirement "/opt/locks/$EXTRA.txt"
# KFP's launcher keeps artifacts under these folders, whatever uid the cluster gives the task.
RUN mkdir --mode=1777 /gcs /minio /s3 /oci /work \
    && useradd --uid 1000 --home-dir /tmp --no-create-home shapeline
# Python asks these, not /etc/passwd, for the user's name and home, so an unlisted uid works.
ENV HOME=/tmp USER=shapeline LANG=C.UTF-8 PYTHONUNBUFFERED=1
WORKDIR /work

FROM libraries AS cuda
COPY requirements/gpu.txt /opt/locks/
RUN --mount=type=bind,from=tools,source=/tools,target=/tools --mount=type=secret,id=certificates \
    /tools/bin/install-locked --requirement /opt/locks/gpu.txt \
    && ls -d /opt/shapeline/lib/python*/site-packages/nvidia/*/lib >/etc/ld.so.conf.d/cuda.conf \
    && ldconfig \
    && ln -s /opt/shapeline/lib/python*/site-packages/nvidia/cuda_nvcc/bin/ptxas /opt/shapeline/bin/
# Some clusters mount the node's driver at /usr/local/nvidia.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin

FROM tools AS package
COPY pyproject.toml LICENSE README.m[d] /source/
COPY components /source/components
COPY pipelines /source/pipelines
COPY docker/entrypoint /package/bin/
RUN /build/bin/pip wheel --no-cache-dir --no-deps --no-index --find-links /tools/wheels --wheel-dir /dist /source \
    && /build/bin/pip install --no-cache-dir --no-deps --no-index --prefix /package /dist/*.whl \
    && sed -i '1s|.*|#!/opt/shapeline/bin/python|' /package/bin/shapeline

FROM cuda AS gpu
COPY --from=package /package /opt/shapeline
USER 1000
ENTRYPOINT ["entrypoint"]
CMD ["--help"]

FROM libraries AS cpu
COPY --from=package /package /opt/shapeline
USER 1000
# The port of `shapeline serve`.
EXPOSE 8501
ENTRYPOINT ["entrypoint"]
CMD ["--help"]

FROM cpu AS test
USER 0
COPY requirements/dev.txt /opt/locks/
RUN --mount=type=bind,from=tools,source=/tools,target=/tools --mount=type=secret,id=certificates \
    /tools/bin/install-locked --requirement /opt/locks/dev.txt
# The benchmarks' LightGBM needs it.
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
COPY --chown=1000 . /work
USER 1000
ENTRYPOINT ["python", "-m", "pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile"]
CMD []

FROM ${BEAM_IMAGE} AS beam

# What Dataflow, Flink and Spark start for each worker.
FROM cpu AS worker
# Dataflow's folders on a worker's machine are root's.
USER 0
COPY --from=beam /opt/apache/beam /opt/apache/beam
# boot asks pip whether Beam is installed.
RUN --mount=type=bind,from=tools,source=/tools,target=/tools --mount=type=secret,id=certificates \
    /tools/bin/install-locked pip==25.2
# boot would otherwise make an environment of its own, which sees the system's packages and not these.
ENV RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1 KERAS_BACKEND=tensorflow
ENTRYPOINT ["/opt/apache/beam/boot"]
CMD []

FROM cpu
