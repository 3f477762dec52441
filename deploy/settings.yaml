# Every Ray pod reads these, and the optional Secret `scenelab-credentials`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: scenelab-settings
data:
  SCENELAB_WORKSPACE: s3://BUCKET/scenelab
  MLFLOW_TRACKING_URI: http://mlflow:5000
  # The manifests' worker groups. Ray does not tell a job how far its cluster may grow.
  SCENELAB_NODE_GROUPS: "[{max: 8, CPU: 6, GPU: 1}, {max: 4, CPU: 8}]"
  RAY_USAGE_STATS_ENABLED: "0"
