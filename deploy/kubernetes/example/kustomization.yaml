# A Redis, and an application that reads it through the sidecar: kubectl apply -k deploy/kubernetes/example
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: nearcache-example

resources:
  - namespace.yaml
  - redis.yaml
  - shop.yaml

components:
  - ../sidecar
  # - ../monitor                    # needs the Prometheus Operator

images:
  - name: nearcache
    newName: nearcache              # where you pushed it, such as registry.example.com/nearcache

secretGenerator:
  - name: nearcache
    literals: [redis-password=only-an-example]
    options:
      disableNameSuffixHash: true
