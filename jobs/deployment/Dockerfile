# The image of every manifest here, MLflow's too. In this folder: docker build -t IMAGE .
# PyTorch's wheels bring CUDA with them, so the base needs none. The host needs NVIDIA's driver 580 or later.
FROM python:3.11.7-slim
# KubeRay's health checks call wget, Triton compiles a launcher in C at run time, and rasterio links to expat.
RUN apt-get update && apt-get install -y --no-install-recommends wget gcc libc6-dev libexpat1 \
    && rm -rf /var/lib/apt/lists/*
# Where the host's driver is mounted into the container.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib PATH=$PATH:/usr/local/nvidia/bin
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY constraints.txt *.whl /src/
RUN pip install --no-cache-dir --constraint /src/constraints.txt "$(ls /src/*.whl)[geo,onnx,serve,tracking]" \
    && useradd --create-home --uid 1000 scenelab
USER 1000
WORKDIR /home/scenelab
# The pods need no internet for these pretrained weights. Add those of any other backbone that you train.
ARG WEIGHTS="facebook/dinov2-small facebook/dinov2-base timm/resnet18.a1_in1k timm/mobilenetv3_large_100.ra_in1k"
ENV HF_HOME=/home/scenelab/weights HF_HUB_DISABLE_TELEMETRY=1
RUN for repository in $WEIGHTS; do hf download $repository model.safetensors || exit 1; done
