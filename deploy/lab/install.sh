# shellcheck shell=bash
# Finds what the lab, the demo and the tests need and this machine lacks, and installs only that.

KUBERNETES_VERSION=${LAB_KUBERNETES:-1.34.3}
KUBERNETES_RELEASES=${LAB_KUBERNETES_RELEASES:-https://dl.k8s.io/release}
KUBERNETES_PROGRAMS=(kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubectl)

COREDNS_VERSION=1.13.1
COREDNS_RELEASES=${LAB_COREDNS_RELEASES:-https://github.com/coredns/coredns/releases/download}

HELM_VERSION=4.2.0
HELM_3_VERSION=3.19.0
HELM_RELEASES=${LAB_HELM_RELEASES:-https://get.helm.sh}

POSTGRES_SIGN='/usr/lib/postgresql/*/bin/initdb'

# Each Debian package, by a program or file that shows it is there. Looking for that, and not for
# the package, leaves alone a copy from elsewhere, such as Docker's containerd.
declare -A PACKAGE_OF=(
  [busybox]=busybox-static
  [cc]=gcc
  [conntrack]=conntrack
  [containerd]=containerd
  [curl]=curl
  [etcd]=etcd-server
  [ip]=iproute2
  [iptables]=iptables
  [jq]=jq
  [losetup]=mount
  [mkfs.ext4]=e2fsprogs
  [nft]=nftables
  [openssl]=openssl
  [pgrep]=procps
  [rsync]=rsync
  [runc]=runc
  [sqlite3]=sqlite3
  [tini]=tini
  [unshare]=util-linux
  [/etc/ssl/certs/ca-certificates.crt]=ca-certificates
  [/usr/include/stdio.h]=libc6-dev
  [$POSTGRES_SIGN]=postgresql
  [$CNI_PLUGINS/bridge]=containernetworking-plugins
)

# What only the tests need.
declare -A TEST_PACKAGE_OF=(
  [bindfs]=bindfs
  [crun]=crun
  [docker-registry]=docker-registry
  [mkfs.btrfs]=btrfs-progs
  [mkfs.xfs]=xfsprogs
)

# These packages start a service for the whole machine. The lab runs its own copies.
declare -A SERVICE_OF=(
  [containerd]=containerd
  [docker-registry]=docker-registry
  [etcd-server]=etcd
  [haproxy]=haproxy
  [postgresql]=postgresql
)

want_browser() {
  local driver=webkitgtk-webdriver
  # Its earlier name.
  if grep -qsE '_CODENAME=(bookworm|trixie|noble)$' /etc/os-release; then driver=webkit2gtk-driver; fi
  case $LAB_BROWSER in
    chromium) PACKAGE_OF+=([chromedriver]=chromium-driver [chromium]=chromium) ;;
    webkit) PACKAGE_OF+=([WebKitWebDriver]=$driver [Xvfb]=xvfb) ;;
    *) die "LAB_BROWSER is '$LAB_BROWSER'; choose chromium or webkit" ;;
  esac
}

missing_packages() {
  local sign
  for sign in "${!PACKAGE_OF[@]}"; do
    { [[ $sign == /* ]] && compgen -G "$sign" >/dev/null; } || have "$sign" || echo "${PACKAGE_OF[$sign]}"
  done | sort
}

# All or none: a lone kubectl, of whatever version, is no reason to leave ours out.
have_kubernetes() {
  local program
  for program in "${KUBERNETES_PROGRAMS[@]}"; do have "$program" || return; done
}

# Prints where a cluster's own version of Kubernetes is installed, if it has been given one.
tools_of() {
  local variable=LAB_${1^^}_KUBERNETES
  [[ -z ${!variable:-} ]] || echo "$LAB_TOOLS/kubernetes-${!variable}"
}

missing_versions() {
  local cluster tools
  for cluster in "${CLUSTERS[@]}"; do
    tools=$(tools_of "$cluster")
    [[ -z $tools || -x $tools/bin/kubelet ]] || echo "${tools##*-}"
  done | sort --unique
}

install_packages() {
  local package
  have apt-get || die "this machine has no apt-get; install its equivalents of: $*"
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
  for package; do
    if [[ -d /run/systemd/system && -n ${SERVICE_OF[$package]:-} ]]; then
      systemctl disable --now "${SERVICE_OF[$package]}"
    fi
  done
}

# install_with_conda CONDA PACKAGE...
install_with_conda() {
  local verb=create
  [[ ! -d $LAB_TOOLS/conda-meta ]] || verb=install
  "$1" "$verb" --yes --quiet --prefix "$LAB_TOOLS" --override-channels --channel conda-forge "${@:2}"
}

# Nothing reaches bin/ until every program has passed its checksum.
download_kubernetes() (
  local release downloads program checksum
  release=$KUBERNETES_RELEASES/v$KUBERNETES_VERSION/bin/linux/$(architecture)
  mkdir -p "$LAB_TOOLS/bin"
  downloads=$(mktemp -d -p "$LAB_TOOLS")
  trap 'rm -rf "$downloads"' EXIT
  for program in "${KUBERNETES_PROGRAMS[@]}"; do
    say "downloading $release/$program"
    curl -fsSL --retry 3 --output "$downloads/$program" "$release/$program"
    checksum=$(curl -fsSL --retry 3 "$release/$program.sha256")
    sha256sum --check --status <<<"$checksum  $downloads/$program" ||
      die "$program does not match its published checksum"
  done
  chmod 755 "$downloads"/*
  mv "$downloads"/* "$LAB_TOOLS/bin"
)

install_kubernetes() {
  local conda=$1
  if [[ -n $conda ]]; then
    install_with_conda "$conda" kubernetes-{server,client}"=$KUBERNETES_VERSION" && return
    say "${conda##*/} failed; using the official release instead"
  fi
  download_kubernetes
}

# download_program URL CHECKSUM-SUFFIX MEMBER: installs one program from an archive.
download_program() (
  local checksum downloads
  mkdir -p "$LAB_TOOLS/bin"
  downloads=$(mktemp -d -p "$LAB_TOOLS")
  trap 'rm -rf "$downloads"' EXIT
  curl -fsSL --retry 3 --output "$downloads/archive" "$1"
  checksum=$(curl -fsSL --retry 3 "$1.$2")
  sha256sum --check --status <<<"${checksum%% *}  $downloads/archive" || die "${1##*/} does not match its published checksum"
  tar -C "$downloads" -xf "$downloads/archive" "$3"
  mv "$downloads/$3" "$LAB_TOOLS/bin"
)

install_coredns() {
  say "will install CoreDNS in $LAB_TOOLS"
  [[ -z $1 ]] || ! install_with_conda "$1" coredns || return 0
  download_program "$COREDNS_RELEASES/v$COREDNS_VERSION/coredns_${COREDNS_VERSION}_linux_$(architecture).tgz" sha256 coredns
}

install_helm() {
  say "will install Helm ${HELM_VERSION%%.*} in $LAB_TOOLS"
  [[ -z $1 ]] || ! install_with_conda "$1" "kubernetes-helm=${HELM_VERSION%%.*}" || return 0
  download_program "$HELM_RELEASES/helm-v$HELM_VERSION-linux-$(architecture).tar.gz" sha256sum "linux-$(architecture)/helm"
}

install_helm_3() {
  HELM_VERSION=$HELM_3_VERSION LAB_TOOLS=$LAB_TOOLS/helm-3 install_helm "$1"
  mkdir -p "$LAB_TOOLS/bin"
  ln -sf "$LAB_TOOLS/helm-3/bin/helm" "$LAB_TOOLS/bin/helm3"
}

# jq 1.6 takes ten times as long to start as its successors, and the provisioner starts it for every claim.
replace_slow_jq() {
  [[ -n $1 && $(jq --version 2>/dev/null) == jq-1.6 ]] || return 0
  say "will install a later jq in $LAB_TOOLS"
  install_with_conda "$1" jq || true
}

install_missing() {
  local packages versions version conda sign lacks_helm_3=false origin=$KUBERNETES_RELEASES lacks_helm=false
  if [[ ${1:-} == --for-tests ]]; then
    for sign in "${!TEST_PACKAGE_OF[@]}"; do PACKAGE_OF[$sign]=${TEST_PACKAGE_OF[$sign]}; done
    want_browser
    [[ $(helm version --short 2>/dev/null) == v4* ]] || lacks_helm=true
    have helm3 || lacks_helm_3=true
  fi
  [[ ${1:-} != --for-benches ]] || PACKAGE_OF[haproxy]=haproxy
  mapfile -t packages < <(missing_packages)
  mapfile -t versions < <(missing_versions)
  conda=$(type -P micromamba || type -P mamba || type -P conda || true)
  [[ -z $conda ]] || origin="conda-forge, with ${conda##*/}"
  [[ ${1:-} != --for-tests ]] || replace_slow_jq "$conda"

  if ((${#packages[@]} + ${#versions[@]} == 0)) && have_kubernetes && have coredns && ! $lacks_helm && ! $lacks_helm_3; then
    say "everything is installed"
    return
  fi
  ((${#packages[@]} == 0)) || say "will install with apt-get: ${packages[*]}"
  have_kubernetes || say "will install Kubernetes $KUBERNETES_VERSION in $LAB_TOOLS, from $origin"

  ((${#packages[@]} == 0)) || install_packages "${packages[@]}"
  have_kubernetes || install_kubernetes "$conda"
  have coredns || install_coredns "$conda"
  ! $lacks_helm || install_helm "$conda"
  ! $lacks_helm_3 || install_helm_3 "$conda"
  for version in "${versions[@]}"; do
    say "will install Kubernetes $version in $LAB_TOOLS, from $origin"
    KUBERNETES_VERSION=$version LAB_TOOLS=$LAB_TOOLS/kubernetes-$version install_kubernetes "$conda"
  done
}
