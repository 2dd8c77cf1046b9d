# The three services, with the sweep inside the scheduler's Deployment. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - grants.yaml
  - network-policy.yaml
  - runner.yaml
  - scheduler.yaml
patches:
  - path: every-deployment.yaml
    target: {kind: Deployment}
configMapGenerator:
  - name: smallhours
    literals:
      - SMALLHOURS_SCHEDULER_ADDR=smallhours-scheduler:7451
      - SMALLHOURS_RUNNER_ADDR=smallhours-runner:7452
      - SMALLHOURS_GRANTS_ADDR=smallhours-grants:7453
      - SMALLHOURS_TLS_CERT=/etc/smallhours/tls/tls.crt
      - SMALLHOURS_TLS_KEY=/etc/smallhours/tls/tls.key
      - SMALLHOURS_TLS_CA=/etc/smallhours/tls/ca.crt
