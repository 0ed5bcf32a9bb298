apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    metadata:
      labels:
        nearcache: enabled
    spec:
      initContainers:
        - name: nearcache
          image: nearcache:0.1.0
          # A native sidecar: it starts before the application and stops after it.
          restartPolicy: Always
          args: [--config, /etc/nearcache/nearcache.toml]
          ports:
            - name: nearcache-admin
              containerPort: 9380
          # No probe depends on Redis, so its outage neither restarts the pod nor takes it out of service.
          startupProbe:
            httpGet: {path: /readyz, port: nearcache-admin}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: nearcache-admin}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: nearcache-admin}
            periodSeconds: 10
            timeoutSeconds: 5
          # These fit nearcache.toml. There is no CPU limit, because throttling would delay every command.
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          # Whole directories: a subPath mount would never see an update.
          volumeMounts:
            - {name: nearcache-config, mountPath: /etc/nearcache, readOnly: true}
            - {name: nearcache-secrets, mountPath: /etc/nearcache-secrets, readOnly: true}
      volumes:
        - name: nearcache-config
          configMap: {name: nearcache}
        - name: nearcache-secrets
          secret: {secretName: nearcache, optional: true}
