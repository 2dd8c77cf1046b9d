apiVersion: apps/v1
kind: Deployment
metadata:
  name: smallhours-runner
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: smallhours-runner}
  template:
    metadata:
      labels: {app.kubernetes.io/name: smallhours-runner}
    spec:
      containers:
        - name: service
          image: smallhours
          args: [serve, runner]
          ports:
            - {name: grpc, containerPort: 7452}
            - {name: metrics, containerPort: 9464}
          envFrom:
            - configMapRef: {name: smallhours}
            # The model providers' keys, such as OPENAI_API_KEY.
            - secretRef: {name: smallhours-providers, optional: true}
          env:
            - {name: SMALLHOURS_LISTEN, value: "0.0.0.0:7452"}
            - {name: SMALLHOURS_METRICS_ADDR, value: "0.0.0.0:9464"}
            - name: SMALLHOURS_DATABASE_URL
              valueFrom: {secretKeyRef: {name: smallhours-runner, key: SMALLHOURS_DATABASE_URL}}
            - name: SMALLHOURS_DATABASE_LISTEN_URL
              valueFrom:
                secretKeyRef:
                  {name: smallhours-runner, key: SMALLHOURS_DATABASE_LISTEN_URL, optional: true}
            - name: WORKER_SHARED_SECRET
              valueFrom: {secretKeyRef: {name: smallhours-runner, key: WORKER_SHARED_SECRET}}
            - name: SMALLHOURS_RUNNER_SECRET
              valueFrom: {secretKeyRef: {name: smallhours-runner, key: SMALLHOURS_RUNNER_SECRET}}
            - name: SMALLHOURS_CONNECTOR_KEYS
              valueFrom: {secretKeyRef: {name: smallhours-runner, key: SMALLHOURS_CONNECTOR_KEYS}}
          startupProbe:
            exec: {command: [python, -m, smallhours.stack.health, runner, --liveness]}
          livenessProbe:
            exec: {command: [python, -m, smallhours.stack.health, runner, --liveness]}
          readinessProbe:
            exec: {command: [python, -m, smallhours.stack.health, runner]}
          resources:
            requests: {cpu: 250m, memory: 384Mi}
            limits: {memory: 2Gi}
      volumes:
        - name: tls
          secret: {secretName: smallhours-runner-tls, defaultMode: 0440}
---
apiVersion: v1
kind: Service
metadata:
  name: smallhours-runner
spec:
  # Headless, so that gRPC sees every replica and spreads its calls.
  clusterIP: None
  selector: {app.kubernetes.io/name: smallhours-runner}
  ports:
    - {name: grpc, port: 7452, targetPort: grpc}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: smallhours-runner
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: smallhours-runner}
