apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - namespace.yaml
  - drover.yaml

# Set newName to an image that both clusters can pull. The movers' image follows.
images:
  - name: drover
    newName: drover
    newTag: 0.1.0

configurations:
  - mover-image.yaml
