apiVersion: batch/v1
kind: CronJob
metadata:
  name: smallhours-sweep
spec:
  schedule: "* * * * *"
  # Sweeps that overlap claim different rows, and a slow one must not hold up the next.
  concurrencyPolicy: Allow
  startingDeadlineSeconds: 60
  jobTemplate:
    spec:
      # The next minute's sweep is the retry.
      backoffLimit: 0
      activeDeadlineSeconds: 600
      template:
        metadata:
          labels: {app.kubernetes.io/name: smallhours-sweep}
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            fsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: sweep
              image: smallhours
              args: [sweep, --once]
              envFrom:
                - configMapRef: {name: smallhours}
                - secretRef: {name: smallhours-scheduler}
              resources:
                requests: {cpu: 250m, memory: 128Mi}
                limits: {memory: 512Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: tls, mountPath: /etc/smallhours/tls, readOnly: true}
                - {name: database-ca, mountPath: /etc/smallhours/database-ca, readOnly: true}
          volumes:
            - name: tls
              secret: {secretName: smallhours-scheduler-tls, defaultMode: 0440}
            - name: database-ca
              secret: {secretName: smallhours-database-ca, optional: true}
