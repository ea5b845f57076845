# References to objects outside a namespace that their shape does not give away. Drover finds the usual ones
# by itself: a `kind` beside a `name`, and a field that is called after a cluster-scoped kind.
#
#   name, namespace   JSON pointers to those of the object that is referred to.
#   in                The group of the objects that refer so, if not any.

# cert-manager.io/docs/usage/ingress
- {group: cert-manager.io, kind: ClusterIssuer, name: /metadata/annotations/cert-manager.io~1cluster-issuer}

# operator-framework/api, pkg/operators/v1alpha1/subscription_types.go
- {group: operators.coreos.com, kind: CatalogSource, in: operators.coreos.com, name: /spec/source, namespace: /spec/sourceNamespace}
