# The image of the manifests here. From the project's root: docker build -f deploy/Dockerfile -t IMAGE .
# PyTorch's wheels bring CUDA with them, so the base needs none.
FROM python:3.11-slim
# KubeRay's health checks call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY api /src/api
COPY models /src/models
COPY pipeline /src/pipeline
COPY jobs /src/jobs
RUN pip install --no-cache-dir --constraint /src/constraints.txt /src && useradd --create-home scenelab
USER scenelab
WORKDIR /home/scenelab
