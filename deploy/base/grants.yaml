apiVersion: apps/v1
kind: Deployment
metadata:
  name: smallhours-grants
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: smallhours-grants}
  template:
    metadata:
      labels: {app.kubernetes.io/name: smallhours-grants}
    spec:
      containers:
        - name: service
          image: smallhours
          args: [serve, grants]
          ports:
            - {name: grpc, containerPort: 7453}
            - {name: metrics, containerPort: 9464}
          envFrom:
            - configMapRef: {name: smallhours}
          env:
            - {name: SMALLHOURS_LISTEN, value: "0.0.0.0:7453"}
            - {name: SMALLHOURS_METRICS_ADDR, value: "0.0.0.0:9464"}
            - name: SMALLHOURS_DATABASE_URL
              valueFrom: {secretKeyRef: {name: smallhours-grants, key: SMALLHOURS_DATABASE_URL}}
            - name: SMALLHOURS_DATABASE_LISTEN_URL
              valueFrom:
                secretKeyRef:
                  {name: smallhours-grants, key: SMALLHOURS_DATABASE_LISTEN_URL, optional: true}
            - name: SMALLHOURS_GRANT_KEYS
              valueFrom: {secretKeyRef: {name: smallhours-grants, key: SMALLHOURS_GRANT_KEYS}}
            - name: SMALLHOURS_MINT_SECRET
              valueFrom: {secretKeyRef: {name: smallhours-grants, key: SMALLHOURS_MINT_SECRET}}
          startupProbe:
            exec: {command: [python, -m, smallhours.stack.health, grants, --liveness]}
          livenessProbe:
            exec: {command: [python, -m, smallhours.stack.health, grants, --liveness]}
          readinessProbe:
            exec: {command: [python, -m, smallhours.stack.health, grants]}
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 512Mi}
      volumes:
        - name: tls
          secret: {secretName: smallhours-grants-tls, defaultMode: 0440}
---
apiVersion: v1
kind: Service
metadata:
  name: smallhours-grants
spec:
  # Headless, so that gRPC sees every replica and spreads its calls.
  clusterIP: None
  selector: {app.kubernetes.io/name: smallhours-grants}
  ports:
    - {name: grpc, port: 7453, targetPort: grpc}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: smallhours-grants
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: smallhours-grants}
