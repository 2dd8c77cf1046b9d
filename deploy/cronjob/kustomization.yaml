# The base, with the sweep run each minute by a CronJob and not by the scheduler's Deployment.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - sweep.yaml
configMapGenerator:
  - name: smallhours
    behavior: merge
    literals:
      - SMALLHOURS_SWEEP_PERIOD=1m
patches:
  - target: {kind: Deployment, name: smallhours-scheduler}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: SMALLHOURS_SWEEP, value: "off"}
