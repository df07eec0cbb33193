#!/usr/bin/env bash
# Creates the buckets, and for each policy in this folder a user of its name. Safe to repeat.
set -euo pipefail

mc alias set store "$S3_ENDPOINT" "$MINIO_ROOT_USER" "$MINIO_ROOT_PASSWORD" --api S3v4
mc mb --ignore-existing store/ebbtide-{archive,replica,snapshots}
for policy in "${BASH_SOURCE[0]%/*}"/*.json; do
    role=${policy##*/}
    role=${role%.json}
    secret=S3_SECRET_${role^^}
    mc admin policy create store "ebbtide-$role" "$policy"
    mc admin user add store "$role" "${!secret}"
    mc admin policy attach store "ebbtide-$role" --user "$role"
done
