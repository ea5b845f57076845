# shellcheck shell=bash
# The names, addresses and small tools that every part of the lab shares.

LAB_STATE=$(realpath -m "${LAB_STATE:-/var/tmp/lab}")
LAB_TOOLS=$(realpath -m "${LAB_TOOLS:-/var/tmp/lab-tools}")
# Ubuntu has Chromium and Firefox only as snaps, but WebKit as a package.
if grep -qsE '^ID(_LIKE)?=.*ubuntu' /etc/os-release; then : "${LAB_BROWSER:=webkit}"; fi
export LAB_STATE LAB_TOOLS LAB_BROWSER=${LAB_BROWSER:-chromium}

# shellcheck disable=SC2034 # Read by the scripts that source this one.
{
  CLUSTERS=(src dst)
  # A cluster's first node has its control plane, and its name.
  MEMBERS=(src dst src-2 dst-2)
  declare -A NODE_ADDRESS=([src]=10.77.0.1 [dst]=10.77.0.2 [src-2]=10.78.1.2 [dst-2]=10.78.2.2)
  declare -A SERVICE_PREFIX=([src]=10.96 [dst]=10.97)
  declare -A POD_PREFIX=([src]=10.244 [dst]=10.245 [src-2]=10.246 [dst-2]=10.247)
  BUSYBOX_IMAGE=lab.local/busybox:1
  CNI_PLUGINS=/usr/lib/cni
}

say() { echo "lab: $*" >&2; }

die() {
  say "$@"
  exit 1
}

have() { type -P "$1" >/dev/null; }

# await WHAT CMD...: repeats CMD until it succeeds. What CMD prints is hidden, unless it never does.
await() {
  local what=$1 deadline=$((SECONDS + 120)) output
  until output=$("${@:2}" 2>&1); do
    ((SECONDS < deadline)) || die "gave up waiting for $what${output:+: $output}"
    sleep 0.2
  done
}

architecture() {
  case $(uname -m) in
    x86_64) echo amd64 ;;
    aarch64) echo arm64 ;;
    *) die "only x86_64 and aarch64 are supported, and this machine is $(uname -m)" ;;
  esac
}
