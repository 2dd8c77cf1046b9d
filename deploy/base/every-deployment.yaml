# What the three Deployments share. kustomization.yaml merges it into each.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-deployment
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
        prometheus.io/path: /metrics
    spec:
      automountServiceAccountToken: false
      # Otherwise the Services' names become SMALLHOURS_* variables in every pod.
      enableServiceLinks: false
      # Longer than the runner waits for running turns.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: service
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # The probes are commands because they must speak TLS, with a client certificate.
          startupProbe: {periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 60}
          livenessProbe: {periodSeconds: 20, timeoutSeconds: 5}
          readinessProbe: {periodSeconds: 10, timeoutSeconds: 5}
          volumeMounts:
            - {name: tls, mountPath: /etc/smallhours/tls, readOnly: true}
            - {name: database-ca, mountPath: /etc/smallhours/database-ca, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        # For `sslrootcert` in the database's URL.
        - name: database-ca
          secret: {secretName: smallhours-database-ca, optional: true}
        - {name: tmp, emptyDir: {}}
