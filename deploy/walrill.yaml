# The config file of compose.yaml. The password comes from PGPASSWORD.
dir: /var/lib/walrill/data
listen: 0.0.0.0:9090
max_disk_bytes: 10GiB

sources:
  shop: postgres://postgres@source:5432/shop

consumers:
  replica: postgres://postgres@target:5432/shop
