# For kind, minikube or Docker Desktop, with 2 CPUs and 6 GiB to spare.
image:
  # The image is loaded into the cluster, not pushed to a registry.
  pullPolicy: Never

job:
  resources:
    requests: {cpu: 100m, ephemeral-storage: 2Gi}
    limits: {memory: 1.5Gi}

scheduler:
  resources:
    requests: {cpu: 100m}
    limits: {memory: 512Mi}

worker:
  replicas: 2
  resources:
    requests: {cpu: 500m, ephemeral-storage: 4Gi}
    limits: {memory: 2Gi}

output:
  size: 1Gi
