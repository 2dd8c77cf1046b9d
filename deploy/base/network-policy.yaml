# gRPC is open, behind TLS and a credential. Metrics have neither, so only Prometheus gets them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: smallhours
spec:
  podSelector:
    matchExpressions:
      - key: app.kubernetes.io/name
        operator: In
        values: [smallhours-scheduler, smallhours-runner, smallhours-grants, smallhours-sweep]
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: grpc
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - port: metrics
