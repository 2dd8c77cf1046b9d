apiVersion: apps/v1
kind: Deployment
metadata:
  name: smallhours-scheduler
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: smallhours-scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: smallhours-scheduler}
    spec:
      containers:
        - name: service
          image: smallhours
          args: [serve, scheduler]
          ports:
            - {name: grpc, containerPort: 7451}
            - {name: metrics, containerPort: 9464}
          envFrom:
            - configMapRef: {name: smallhours}
          env:
            - {name: SMALLHOURS_LISTEN, value: "0.0.0.0:7451"}
            - {name: SMALLHOURS_METRICS_ADDR, value: "0.0.0.0:9464"}
            - name: SMALLHOURS_DATABASE_URL
              valueFrom: {secretKeyRef: {name: smallhours-scheduler, key: SMALLHOURS_DATABASE_URL}}
            - name: SMALLHOURS_DATABASE_LISTEN_URL
              valueFrom:
                secretKeyRef:
                  {name: smallhours-scheduler, key: SMALLHOURS_DATABASE_LISTEN_URL, optional: true}
            - name: SMALLHOURS_MINT_SECRET
              valueFrom: {secretKeyRef: {name: smallhours-scheduler, key: SMALLHOURS_MINT_SECRET}}
            - name: WORKER_SHARED_SECRET
              valueFrom: {secretKeyRef: {name: smallhours-scheduler, key: WORKER_SHARED_SECRET}}
            - name: SMALLHOURS_RUNNER_SECRET
              valueFrom: {secretKeyRef: {name: smallhours-scheduler, key: SMALLHOURS_RUNNER_SECRET}}
          startupProbe:
            exec: {command: [python, -m, smallhours.stack.health, scheduler, --liveness]}
          livenessProbe:
            exec: {command: [python, -m, smallhours.stack.health, scheduler, --liveness]}
          readinessProbe:
            exec: {command: [python, -m, smallhours.stack.health, scheduler]}
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 512Mi}
      volumes:
        - name: tls
          secret: {secretName: smallhours-scheduler-tls, defaultMode: 0440}
---
apiVersion: v1
kind: Service
metadata:
  name: smallhours-scheduler
spec:
  # Headless, so that gRPC sees every replica and spreads its calls.
  clusterIP: None
  selector: {app.kubernetes.io/name: smallhours-scheduler}
  ports:
    - {name: grpc, port: 7451, targetPort: grpc}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: smallhours-scheduler
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: smallhours-scheduler}
