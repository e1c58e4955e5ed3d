#!/bin/bash
# Usage: beside_s3.sh COMMAND... Runs it beside an S3 server that has s3://bucket, which rclone itself
# calls local-s3:bucket. Their network has only loopback, so that rclone can reach no cloud and no
# metadata service. Every process ends with the command.
set -euo pipefail
setup=$(dirname "$(realpath "$0")")/setup

if [[ ${1:-} != --inside ]]; then
  rclone=$("$setup/rclone.sh")
  python=$("$setup/python.sh")
  PATH=$rclone:$(dirname "$python"):$PATH
  exec unshare --map-root-user --net --pid --mount-proc --kill-child "$0" --inside "$@"
fi

# SIOCSIFFLAGS with IFF_UP, since the program `ip` may be missing.
python -c 'import fcntl, socket, struct
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))'
S3_FOLDER=$(mktemp -d)
trap 'rm -rf "$S3_FOLDER"' EXIT
mkdir "$S3_FOLDER/bucket"
unset "${!AWS_@}" "${!RCLONE_@}" {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
export S3_FOLDER RCLONE_CONFIG=$S3_FOLDER/rclone.conf AWS_EC2_METADATA_DISABLED=true \
  AWS_ENDPOINT_URL=http://127.0.0.1:9000 AWS_ACCESS_KEY_ID=made-up-id AWS_SECRET_ACCESS_KEY=made-up-secret
printf '%s\n' '[local-s3]' 'type = s3' 'provider = Other' 'env_auth = true' \
  "endpoint = $AWS_ENDPOINT_URL" >"$RCLONE_CONFIG"

rclone serve s3 "$S3_FOLDER" --addr 127.0.0.1:9000 --log-file "$S3_FOLDER/log" \
  --auth-key "$AWS_ACCESS_KEY_ID,$AWS_SECRET_ACCESS_KEY" &
until grep -qs 'Starting s3 server' "$S3_FOLDER/log"; do
  kill -0 $! || { cat "$S3_FOLDER/log" && exit 1; }
  sleep 0.05
done
"${@:2}"
