# yaml-language-server: $schema=walrill.schema.json
#
# Walrill's settings. Test them with "walrill check --config FILE". For
# editors, "walrill config-schema" prints the file that the line above names.
#
# ${NAME} is an environment variable, and ${file:PATH} a file's contents.
# Paths are relative to this file. Sizes are written like 640MB or 1.5GiB, and
# times like 500ms, 30s, 2h or 7d.

# The log and the cursors. Keep it on a local disk.
dir: ./data

# Ship the log to object storage, so that another machine can go on from it.
# archive: s3://BUCKET/PREFIX

# The status page, /metrics, /healthz and /readyz. A bare port means loopback.
# listen: 9090

# At this size the sources pause until the consumers have caught up.
# max_disk_bytes: 20GiB

# How much to keep, for replay, of what every consumer has read.
# retain_bytes: 1GiB
# retain_for: 24h

# log_format: json

sources:
  # The name goes into every event. Keep it: the position is stored under it.
  shop:
    # Also mysql://, sqlite:PATH, couchdb:// and vertica://.
    url: "postgres://app:${PGPASSWORD}@localhost:5432/shop"
    # password_file: /run/secrets/shop
    # tables: [public.orders, "public.order_*"]
    # snapshot: initial
    # Any other parameter of the URL may be a key here.

consumers:
  # Each has its own cursor, under its name, and goes at its own pace.
  audit:
    url: "file:audit.jsonl"
    # format: json
    # start_at: newest

  # replica:
  #   url: "postgres://app:${PGPASSWORD}@localhost:5432/replica"
