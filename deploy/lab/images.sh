# shellcheck shell=bash
# Packs local files into container images and loads them, with no engine and no registry.

# pack_image REF DIR: prints a one-layer image, in the format that `docker save` writes.
pack_image() (
  local ref=$1 root=$2 parts layer_hash
  parts=$(mktemp -d -p "$LAB_STATE")
  trap 'rm -rf "$parts"' EXIT
  tar -C "$root" -cf "$parts/layer.tar" .
  layer_hash=$(openssl sha256 -r "$parts/layer.tar")
  jq -n --arg architecture "$(architecture)" --arg layer "sha256:${layer_hash%% *}" '{
    architecture: $architecture,
    os: "linux",
    config: {Env: ["PATH=/usr/local/bin:/usr/bin:/bin"], Cmd: ["sleep", "infinity"]},
    rootfs: {type: "layers", diff_ids: [$layer]}
  }' >"$parts/config.json"
  jq -n --arg ref "$ref" '[{Config: "config.json", RepoTags: [$ref], Layers: ["layer.tar"]}]' \
    >"$parts/manifest.json"
  tar -C "$parts" -c manifest.json config.json layer.tar
)

# add_program PROGRAM ROOT DIRECTORY: copies a program, by path or from PATH, with its libraries.
add_program() {
  local root=$2 directory=$3 program libraries library
  program=$(type -P "$1") || die "$1 is not an executable file, nor a program on PATH"
  install -D "$program" "$root$directory/${1##*/}"
  libraries=$(ldd "$program" 2>/dev/null) || return 0 # A script, or linked statically.
  [[ $libraries != *"not found"* ]] || die "$1 lacks a library:"$'\n'"$libraries"
  for library in $libraries; do
    [[ $library != /* ]] || install -D "$library" "$root$library"
  done
}

add_busybox() {
  local root=$1 applet
  chmod 755 "$root"
  mkdir -m 1777 "$root/tmp"
  add_program busybox "$root" /bin
  for applet in $(busybox --list); do
    [[ $applet == busybox ]] || ln -s busybox "$root/bin/$applet"
  done
}

# pack_programs REF PROGRAM...: prints an image of busybox and those programs.
pack_programs() (
  local ref=$1 root program
  umask 022 # Pods need not run as root.
  root=$(mktemp -d -p "$LAB_STATE")
  trap 'rm -rf "$root"' EXIT
  add_busybox "$root"
  for program in "${@:2}"; do add_program "$program" "$root" /usr/local/bin; done
  pack_image "$ref" "$root"
)

# Its programs find their files by their own paths, so they stay where Debian has them.
pack_postgres() (
  local root home program
  umask 022
  root=$(mktemp -d -p "$LAB_STATE")
  trap 'rm -rf "$root"' EXIT
  home=$(compgen -G "$POSTGRES_SIGN" | sort --version-sort | tail --lines 1)
  home=${home%/bin/initdb}
  add_busybox "$root"
  mkdir -p "$root"/{etc,usr/local/bin,usr/share/zoneinfo}
  for program in initdb pgbench pg_isready postgres psql; do
    add_program "$home/bin/$program" "$root" "$home/bin"
    ln -s "$home/bin/$program" "$root/usr/local/bin"
  done
  add_program sqlite3 "$root" /usr/local/bin
  cp --recursive --parents "$home"/lib/{plpgsql,dict_snowball}.so "${home/lib/share}" "$root"
  echo 'postgres:x:999:999::/tmp:/bin/sh' >"$root/etc/passwd"
  pack_image lab.local/postgres:1 "$root"
)

# load_image PACKER...: loads the image that PACKER prints into both clusters.
load_image() (
  local archive cluster
  require_nodes
  archive=$(mktemp -p "$LAB_STATE")
  trap 'rm -f "$archive"' EXIT
  "$@" >"$archive"
  for cluster in $(members); do
    (run_in_node "$cluster" ctr --namespace k8s.io images import "$archive") >/dev/null
  done
)

load_directory() {
  [[ -d $2 ]] || die "$2 is not a directory"
  load_image pack_image "$@"
}

load_programs() { load_image pack_programs "$@"; }

load_postgres() { load_image pack_postgres; }
