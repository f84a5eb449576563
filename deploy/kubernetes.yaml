# A writer and a standby, which share an archive in S3. Set the image, the archive
# and the databases, and make the Secret first: see docs/guides/containers.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: walrill
data:
  walrill.yaml: |
    # Not the volume's top, which may hold lost+found.
    dir: /var/lib/walrill/data
    listen: 0.0.0.0:9090
    log_format: json
    max_disk_bytes: 15GiB

    sources:
      shop: "postgres://walrill:${SOURCE_PASSWORD}@source:5432/shop"

    consumers:
      replica: "postgres://walrill:${TARGET_PASSWORD}@target:5432/shop"
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: walrill
spec:
  serviceName: walrill
  # Both start as standbys, and the archive's lease decides which writes.
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: walrill}
  template:
    metadata:
      labels: {app.kubernetes.io/name: walrill}
    spec:
      # Longer than drain_timeout.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          # A standby on the writer's node would die with it.
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: walrill}
      containers:
        - name: walrill
          image: registry.example/walrill:1
          args: [run, --config, /etc/walrill/walrill.yaml, --archive, $(ARCHIVE), --standby]
          env:
            - {name: ARCHIVE, value: "s3://example-bucket/walrill"}
            - {name: AWS_REGION, value: us-east-1}
          envFrom:
            - secretRef: {name: walrill}
          ports:
            - {name: http, containerPort: 9090}
          # Opening a large log takes a while.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 120
          # Never /readyz: a restart cures nothing that it reports.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            # A row is in memory twice on its way, and may hold 256 MiB.
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/walrill}
            - {name: config, mountPath: /etc/walrill, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: walrill}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: walrill
  labels: {app.kubernetes.io/name: walrill}
spec:
  clusterIP: None
  # A pod that is stuck is the one whose metrics matter.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: walrill}
  ports:
    - {name: http, port: 9090, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: walrill
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: walrill}
