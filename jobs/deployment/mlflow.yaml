# MLflow with authentication, on the database of postgres.yaml and with its artifacts in the bucket.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mlflow
  # annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::ACCOUNT:role/mlflow"}  # with iam-mlflow.json
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: mlflow-auth
data:
  # Every account may read what the others log. Without the cache, each request would hash its password.
  auth.ini: |
    [mlflow]
    default_permission = READ
    database_uri = postgresql+psycopg://
    admin_username = admin
    auth_cache_ttl_seconds = 60
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlflow
spec:
  strategy: {type: Recreate}  # two versions must not share the database
  selector:
    matchLabels: {app: mlflow}
  template:
    metadata:
      labels: {app: mlflow}
    spec:
      serviceAccountName: mlflow
      enableServiceLinks: false  # they would set MLFLOW_PORT to a URL
      containers:
        - name: mlflow
          image: IMAGE
          command:
            - mlflow
            - server
            - --app-name=basic-auth
            - --backend-store-uri=postgresql+psycopg://
            - --artifacts-destination=s3://BUCKET/mlflow
            # The Service, and `kubectl port-forward`. An ingress's name goes here and in --cors-allowed-origins.
            - --allowed-hosts=mlflow:5000,localhost:*,127.0.0.1:*
            - --host=0.0.0.0
            - --port=5000
            - --workers=2
          envFrom:
            - configMapRef: {name: scenelab-settings}
            - secretRef: {name: mlflow-secrets}
          env:
            # These and the Secret's PGPASSWORD complete both addresses, so that no command holds a password.
            - {name: PGHOST, value: mlflow-postgres}
            - {name: PGUSER, value: mlflow}
            - {name: PGDATABASE, value: mlflow}
            - {name: MLFLOW_AUTH_CONFIG_PATH, value: /etc/mlflow/auth.ini}
            - {name: MLFLOW_SERVER_ENABLE_JOB_EXECUTION, value: "false"}
            - {name: MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR, value: "false"}  # one in the log for each download
          volumeMounts:
            - {name: auth, mountPath: /etc/mlflow}
          readinessProbe:
            httpGet: {path: /health, port: 5000}
          resources:
            limits: {cpu: "2", memory: 4Gi}
      volumes:
        - name: auth
          configMap: {name: mlflow-auth}
---
apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  selector: {app: mlflow}
  ports:
    - {port: 5000}
---
# Makes the account of the Ray pods, which is no administrator. It fails and is repeated until MLflow is up.
apiVersion: batch/v1
kind: Job
metadata:
  name: mlflow-account
spec:
  backoffLimit: 10
  ttlSecondsAfterFinished: 3600
  template:
    spec:
      restartPolicy: OnFailure
      enableServiceLinks: false
      containers:
        - name: account
          image: IMAGE
          command:
            - python
            - -c
            - |
              import requests
              from os import environ as env
              user = {"username": env["MLFLOW_TRACKING_USERNAME"], "password": env["MLFLOW_TRACKING_PASSWORD"]}
              url = env["MLFLOW_TRACKING_URI"] + "/api/2.0/mlflow/users/create"
              reply = requests.post(url, json=user, auth=("admin", env["MLFLOW_AUTH_ADMIN_PASSWORD"]), timeout=60)
              assert reply.ok or "RESOURCE_ALREADY_EXISTS" in reply.text, reply.text
          envFrom:
            - configMapRef: {name: scenelab-settings}
            - secretRef: {name: scenelab-credentials}
            - secretRef: {name: mlflow-secrets}
