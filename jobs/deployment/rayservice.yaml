# Serves the champion of `streets` at http://scenelab-streets-serve-svc:8000, with no authentication.
# Apply it once there is a champion. It then follows promotions and rollbacks without a restart.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: scenelab-streets
spec:
  serveConfigV2: |
    applications:
      - name: streets
        import_path: scenelab.pipeline.deploy.serve.ray_service:application
        args:
          model: models:/streets@champion
          replicas: 2
          gpu: false  # with true, give each worker nvidia.com/gpu and the toleration of rayjob.yaml
          limits: {max_megabytes: 32, max_megapixels: 25, max_queue: 16}
  rayClusterConfig:
    rayVersion: 2.61.0
    authOptions: {mode: token}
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
              volumeMounts: &mounts  # for the modules in SCENELAB_PARTS
                - {name: recipes, mountPath: /recipes}
              resources:
                limits: {cpu: "2", memory: 8Gi}
          volumes: &volumes
            - name: recipes
              configMap: {name: scenelab-recipes, optional: true}
    workerGroupSpecs:
      - groupName: replicas  # one replica in each pod, as a pod without one would never be ready
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {num-cpus: "1"}
        template:
          spec:
            serviceAccountName: scenelab
            containers:
              - name: ray-worker
                image: IMAGE
                envFrom: *settings
                volumeMounts: *mounts
                resources:
                  limits: {cpu: "2", memory: 8Gi}
            volumes: *volumes
