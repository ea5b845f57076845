# shellcheck shell=bash
# What scripts that build Drover and run it in the lab share. Source it from the repository's root.

LAB=$PWD/deploy/lab/lab

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

step() { printf '\n==> %s\n' "$*"; }

kubectl() { "$LAB" run kubectl "$@"; }

lab_is_up() { "$LAB" status >/dev/null; }

require_cargo() {
  # As root, cargo would leave files in the user's checkout that the user cannot remove.
  if ((EUID == 0)) && [[ -n ${SUDO_USER:-} && ! -O . ]]; then
    die "run this without sudo; it uses sudo itself for the steps that need root"
  fi
  type -P cargo >/dev/null || die "cargo is not on PATH; install Rust 1.95 or later"
}

# cargo_artifacts ARGUMENT...: runs cargo, and prints a JSON line for each thing that it built.
cargo_artifacts() {
  cargo "$@" --locked --message-format=json-render-diagnostics |
    jq --compact-output 'select(.reason == "compiler-artifact" and .executable != null)'
}

# executables ARTIFACTS CONDITION: prints the paths of those that meet a jq condition.
executables() { jq --raw-output "select($2) | .executable" <<<"$1"; }

drover_executable() { executables "$1" '.target.name == "drover" and (.profile.test | not)'; }

# deploy_drover EXECUTABLE KUSTOMIZATION: returns once the only daemon in src is this one, and ready.
deploy_drover() {
  "$LAB" programs drover:0.1.0 "$1"
  # The tag never changes, so applying alone would leave an older build running.
  kubectl delete deployment drover --namespace drover-system --ignore-not-found --cascade=foreground
  kubectl apply --kustomize "$2"
  kubectl rollout status deployment/drover --namespace drover-system --timeout 2m
}

show_daemon_log() {
  local daemon=(--namespace drover-system --selector app.kubernetes.io/component=daemon)
  step "The end of the daemon's log"
  kubectl get pods "${daemon[@]}" || true
  kubectl logs "${daemon[@]}" --tail 100 || true
} >&2
