# Replicas on a PostgreSQL that you provide. Create the `qualm` secret first; see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
# The map's name follows its content, so a changed config rolls the pods.
configMapGenerator:
  - name: qualm
    files: [config.yaml]
images:
  - name: qualm
    newName: registry.example.com/qualm  # where you pushed the image
    newTag: 0.1.0
