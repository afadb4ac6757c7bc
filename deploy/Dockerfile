# The node agent. From the repository's root: docker build -f deploy/Dockerfile -t tachograph-agent .
FROM python:3.13-slim AS build
COPY . /source
RUN python -m venv /opt/tachograph && /opt/tachograph/bin/pip install --no-cache-dir '/source[kubernetes]'

FROM python:3.13-slim
COPY --from=build /opt/tachograph /opt/tachograph
# NVIDIA's container runtime reads these, and adds every GPU, NVML and the MPS control program.
ENV PATH=/opt/tachograph/bin:$PATH NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=utility,compute
ENTRYPOINT ["tacho", "agent"]
