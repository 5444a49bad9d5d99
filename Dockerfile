# The version that the tests and benchmarks run on.
ARG PYTHON=3.11

FROM python:${PYTHON}-slim AS build
COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY src /source/src
COPY examples /source/examples
RUN python -m venv /opt/shoal && /opt/shoal/bin/pip install --no-cache-dir -c /source/constraints.txt '/source[doctor,mesh,routing,fleet,xds]'
# What the init container of `shoal shard manifests` copies into a pod.
RUN /opt/shoal/bin/python -m shoal.wrapper.bundle /opt/shoal-runtime

FROM python:${PYTHON}-slim
# The base image has no bytecode, and a read-only container would compile the standard library at every start.
RUN python -m compileall -q -x site-packages /usr/local/lib
COPY --from=build /opt/shoal /opt/shoal
COPY --from=build /opt/shoal-runtime /opt/shoal-runtime
# NumPy would start a thread for each core of the node.
ENV PATH=/opt/shoal/bin:$PATH PYTHONUNBUFFERED=1 OPENBLAS_NUM_THREADS=1
# A number, so that the kubelet can tell that it is not root.
USER 65532:65532
ENTRYPOINT ["shoal"]
