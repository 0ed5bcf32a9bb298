apiVersion: apps/v1
kind: Deployment
metadata:
  name: nearcache-sync
spec:
  # One leads, and the other stands by.
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: nearcache-sync
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nearcache-sync
        # For the PodMonitor. On the Deployment itself, it would add a sidecar.
        nearcache: enabled
    spec:
      automountServiceAccountToken: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: nearcache-sync
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: nearcache
          image: nearcache:0.1.0
          args: [sync, --config, /etc/nearcache/nearcache.toml]
          ports:
            - {name: nearcache-admin, containerPort: 9380}
          # A worker is ready once the database's settings have passed, and a leader only while it keeps up.
          readinessProbe:
            httpGet: {path: /readyz, port: nearcache-admin}
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: nearcache-admin}
            timeoutSeconds: 5
          # The leader holds each filter, twice while it rebuilds one, and the largest event of the binlog.
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/nearcache, readOnly: true}
            - {name: secrets, mountPath: /etc/nearcache-secrets, readOnly: true}
      volumes:
        - name: config
          configMap: {name: nearcache}
        - name: secrets
          secret: {secretName: nearcache, optional: true}
