# The image that you built from deploy/Dockerfile.
image:
  repository: distmargin
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets that hold registry credentials.
  pullSecrets: []

# The pod that runs dask-submit. With neither `script` nor `path` it runs the Covertype job.
job:
  # The text of your script: --set-file job.script=train.py
  script: null
  # Or the absolute path of a script in the image or on a volume.
  path: null
  # Passed as typed, with no shell and no $(VARIABLE) expansion. Quote numbers.
  args: []
  # The script starts once this many workers have joined. Null means all of them.
  minWorkers: null
  # Restarts after a failure. Evictions and preemptions do not count.
  backoffLimit: 3
  # The job fails after this long, waiting and restarts included. Null means never.
  activeDeadlineSeconds: 86400
  resources:
    requests: {cpu: 250m, ephemeral-storage: 4Gi}
    limits: {memory: 2Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

scheduler:
  # Serves Dask's dashboard on the pod's loopback, which only `kubectl port-forward` reaches.
  # The image needs bokeh: --build-arg EXTRA_PACKAGES=bokeh
  dashboard: false
  resources:
    requests: {cpu: 250m, ephemeral-storage: 1Gi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# One worker with many threads for each node is faster than many small ones.
worker:
  replicas: 2
  # A worker has a thread for each CPU, rounded up, and this memory as Dask's limit.
  # Both come from `limits`, or from `requests` where there is no limit.
  # In every pod, the request for ephemeral-storage is also the size limit of /tmp. distmargin and
  # Dask may each spill 45% of it. Null lifts the limit.
  resources:
    requests: {cpu: 2, ephemeral-storage: 10Gi}
    limits: {memory: 4Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Where models and checkpoints go. Scripts find the place in $JOB_OUTPUT.
output:
  # An object store, such as s3://bucket/run. The image needs its fsspec package.
  url: null
  # Or a PersistentVolumeClaim of your own.
  existingClaim: null
  # Otherwise the chart makes a claim, which outlives `helm uninstall`.
  size: 5Gi
  # Null means the cluster's default class.
  storageClassName: null

# The next five go to the job, the scheduler and the workers alike.
# Variables, as NAME: "text".
env: {}
# Names of Secrets whose keys become variables, such as an object store's credentials.
envFromSecrets: []
# An existing ServiceAccount, for a cloud's workload identity.
serviceAccountName: null
# More volumes, such as training data, in Kubernetes' own form.
volumes: []
volumeMounts: []

podAnnotations: {}

# The image's user. Set the three ids to null where the platform assigns them, as OpenShift does.
podSecurityContext:
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}

# Mutual TLS is always on, because a Dask cluster runs any code that it is sent.
tls:
  # A Secret with ca.crt, tls.crt and tls.key. Null makes one, and keeps it across upgrades.
  existingSecret: null

# Admits traffic to the release's pods only from each other.
networkPolicy:
  enabled: true

# Deletes the scheduler and the workers when the job ends. This needs the right to create a Role.
# Without it they run until `helm uninstall`.
cleanup:
  enabled: true
  # If the job fails, this many last lines of each of their logs are first copied into the
  # cleanup's own. Its Role may therefore read the namespace's pods and logs, unless this is 0.
  logLines: 500

# Renders a DaskJob for the Dask operator, which then runs and deletes the cluster itself.
operator:
  enabled: false
