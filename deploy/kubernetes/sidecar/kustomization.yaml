# Adds nearcache to every Deployment that has the label `nearcache: enabled`. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

configMapGenerator:
  - name: nearcache
    files: [nearcache.toml]
    options:
      # Under a fixed name, an edit reaches running sidecars, which reload it. With a suffix it rolls the pods.
      disableNameSuffixHash: true

patches:
  - path: sidecar.yaml
    target:
      kind: Deployment
      labelSelector: nearcache=enabled
