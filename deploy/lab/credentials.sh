# shellcheck shell=bash
# Keys, certificates and kubeconfigs, made anew for each lab.

make_credentials() (
  local cluster=$1 token
  local new_key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365)
  cd "$LAB_STATE/$cluster" || exit

  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >tokens.csv
  echo "Authorization: Bearer $token" >authorization.header

  {
    openssl genrsa -out accounts.key 2048
    openssl req -x509 "${new_key[@]}" -subj "/CN=$cluster-ca" -keyout ca.key -out ca.crt
    # rustls refuses a CA's own certificate as a server's, so the server gets a leaf.
    openssl req -x509 "${new_key[@]}" -subj "/CN=$cluster" -CA ca.crt -CAkey ca.key \
      -addext basicConstraints=critical,CA:FALSE \
      -addext "subjectAltName=IP:${NODE_ADDRESS[$cluster]},IP:${SERVICE_PREFIX[$cluster]}.0.1" \
      -keyout server.key -out server.crt
  } 2>openssl.log

  cat >kubeconfig <<YAML
apiVersion: v1
kind: Config
current-context: $cluster
contexts:
  - name: $cluster
    context: {cluster: $cluster, user: $cluster}
users:
  - name: $cluster
    user: {token: "$token"}
clusters:
  - name: $cluster
    cluster:
      server: https://${NODE_ADDRESS[$cluster]}:6443
      certificate-authority-data: $(base64 -w0 ca.crt)
YAML
)

# The first file's current context wins.
merge_kubeconfigs() {
  KUBECONFIG=$LAB_STATE/src/kubeconfig:$LAB_STATE/dst/kubeconfig \
    kubectl config view --flatten >"$LAB_STATE/kubeconfig"
}
