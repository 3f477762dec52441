# Retraining each Monday at 03:00. It needs KubeRay 1.6 or later, with the feature gate RayCronJob.
apiVersion: ray.io/v1
kind: RayCronJob
metadata:
  name: scenelab-retrain
spec:
  schedule: 0 3 * * 1
  jobTemplate:
    entrypoint: scenelab retrain --data s3://BUCKET/photos --model streets --workers 1:4
    activeDeadlineSeconds: 518400  # six days, so that a retraining that waits for GPUs ends before the next
    shutdownAfterJobFinishes: true
    ttlSecondsAfterFinished: 600
    backoffLimit: 2  # a lost head starts the command again, and it resumes
    rayClusterSpec:
      rayVersion: 2.61.0
      authOptions: {mode: token}
      enableInTreeAutoscaling: true
      headGroupSpec:
        rayStartParams: {num-cpus: "0"}
        template:
          spec:
            serviceAccountName: scenelab
            containers:
              - name: ray-head
                image: IMAGE
                envFrom: &settings
                  - configMapRef: {name: scenelab-settings}
                  - secretRef: {name: scenelab-credentials}
                volumeMounts:
                  - {name: recipes, mountPath: /recipes}
                resources:
                  limits: {cpu: "4", memory: 16Gi, ephemeral-storage: 100Gi}
            volumes:
              - name: recipes
                configMap: {name: scenelab-recipes, optional: true}
      workerGroupSpecs:
        - groupName: gpu
          minReplicas: 0
          maxReplicas: 8
          rayStartParams: {}
          template:
            spec:
              serviceAccountName: scenelab
              tolerations:
                - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
              containers:
                - name: ray-worker
                  image: IMAGE
                  envFrom: *settings
                  resources:  # the disk holds up to SCENELAB_CACHE_GB of shards and features
                    limits: {cpu: "6", memory: 24Gi, ephemeral-storage: 40Gi, nvidia.com/gpu: "1"}
        - groupName: data
          minReplicas: 0
          maxReplicas: 4
          rayStartParams: {}
          template:
            spec:
              serviceAccountName: scenelab
              containers:
                - name: ray-worker
                  image: IMAGE
                  envFrom: *settings
                  resources:
                    limits: {cpu: "8", memory: 16Gi, ephemeral-storage: 40Gi}
