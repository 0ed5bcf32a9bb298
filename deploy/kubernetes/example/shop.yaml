# A stand-in for your application. It needs the label, and the sidecar's address in place of Redis's.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
  labels:
    nearcache: enabled
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: shop
  template:
    metadata:
      labels:
        app.kubernetes.io/name: shop
    spec:
      containers:
        - name: shop
          image: redis:8
          command:
            - sh
            - -c
            - |
              trap exit TERM
              while sleep 1; do
                redis-benchmark -h 127.0.0.1 -p 6380 -q -c 1 -r 100 -n 5 SET product:__rand_int__ in-stock
                redis-benchmark -h 127.0.0.1 -p 6380 -q -c 4 -r 100 -n 1000 GET product:__rand_int__
              done
          resources:
            requests: {cpu: 50m, memory: 32Mi}
            limits: {memory: 64Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 999
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
