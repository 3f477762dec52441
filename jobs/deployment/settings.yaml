# Every pod of scenelab reads these. The Ray pods also read the Secret `scenelab-credentials`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: scenelab-settings
data:
  SCENELAB_WORKSPACE: s3://BUCKET/scenelab
  MLFLOW_TRACKING_URI: http://mlflow:5000
  MLFLOW_TRACKING_USERNAME: scenelab
  # The jobs' worker groups. Ray does not tell a job how far its cluster may grow.
  SCENELAB_NODE_GROUPS: "[{max: 8, CPU: 6, GPU: 1}, {max: 4, CPU: 8}]"
  HF_HUB_OFFLINE: "1"  # only the weights in the image. Remove it to let the pods download others
  MLFLOW_DISABLE_TELEMETRY: "true"
  RAY_USAGE_STATS_ENABLED: "0"
  # AWS_ENDPOINT_URL: https://s3.example.org  # for a server other than AWS
---
# The Ray pods run as this. KubeRay adds the rights that its autoscaler needs.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: scenelab
  # annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::ACCOUNT:role/scenelab"}  # with iam-nodes.json
