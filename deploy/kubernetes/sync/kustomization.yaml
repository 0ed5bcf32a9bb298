# Adds the worker, which rules with a `table`, write-behind or `warm_every` need. It goes with ../sidecar.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - sync.yaml
