# shellcheck shell=bash
# Calls $API_SERVER from a cluster's state directory. curl starts ten times as fast as kubectl.

# api METHOD PATH [JSON]
api() {
  local method=$1 path=$2 type=application/json
  [[ $method != PATCH ]] || type=application/merge-patch+json
  curl --silent --show-error --fail --no-buffer --cacert ca.crt --header @authorization.header \
    --header "Content-Type: $type" --request "$method" ${3:+--data-binary "$3"} "$API_SERVER$path"
}
