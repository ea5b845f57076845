# Makes `images:` rewrite the movers' image along with the daemon's, here and in any overlay.
images:
  - kind: Deployment
    path: spec/template/metadata/annotations/mover-image
