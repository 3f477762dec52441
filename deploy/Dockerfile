# The image of the manifests here. From the project's root: docker build -f deploy/Dockerfile -t IMAGE .
# PyTorch's wheels bring CUDA with them, so the base needs none. The host needs NVIDIA's driver 580 or later.
FROM python:3.11.7-slim
# KubeRay's health checks call wget, and Triton compiles a launcher in C at run time.
RUN apt-get update && apt-get install -y --no-install-recommends wget gcc libc6-dev && rm -rf /var/lib/apt/lists/*
# Where the host's driver is mounted into the container.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib PATH=$PATH:/usr/local/nvidia/bin
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY api /src/api
COPY models /src/models
COPY pipeline /src/pipeline
COPY jobs /src/jobs
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[serve]" && useradd --create-home scenelab
USER scenelab
WORKDIR /home/scenelab
