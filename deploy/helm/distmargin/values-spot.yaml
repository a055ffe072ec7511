# Large workers on spot nodes, with the job and the scheduler on nodes that stay.
# The labels are Karpenter's. Replace them with your provider's, and tolerate its spot taint.
job:
  # Start without waiting for the last spot nodes, which may never come.
  minWorkers: 12
  backoffLimit: 10
  resources:
    requests: {cpu: 1}
    limits: {memory: 8Gi}
  nodeSelector:
    karpenter.sh/capacity-type: on-demand

scheduler:
  resources:
    requests: {cpu: 1}
    limits: {memory: 8Gi}
  nodeSelector:
    karpenter.sh/capacity-type: on-demand

worker:
  replicas: 16
  # Fills a node of 16 CPUs, 64 GiB and a disk of 150 GiB, less what the system reserves.
  resources:
    requests: {cpu: 15, ephemeral-storage: 100Gi}
    limits: {memory: 54Gi}
  nodeSelector:
    karpenter.sh/capacity-type: spot
  tolerations:
    - {key: spot, operator: Exists, effect: NoSchedule}

output:
  size: 50Gi

env:
  # By default Dask blames a task, and fails it, once more than three workers have died under it.
  DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES: "20"
