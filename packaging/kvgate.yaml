# The configuration of the systemd service. After a change: systemctl reload kvgate
# The manual is in /usr/share/doc/kvgate/docs, and examples are in /usr/share/doc/kvgate/conf.

data_dir: /var/lib/kvgate/data

# A listener on loopback lets every user of this machine in, until someone has an account for it.
listen:
  tarantool: 127.0.0.1:3301
  riak_http: 127.0.0.1:8098
  riak_pb: 127.0.0.1:8087
  aerospike: 127.0.0.1:3000
  fdb: 127.0.0.1:4500
  things: 127.0.0.1:8070
  admin: 127.0.0.1:8080 # The dashboard, /metrics and /api.

# A password may be a hash from `kvgate hash-password`, or a variable from /etc/kvgate/environment.
# users:
#   operator: { password: "${file:operator.password}", grants: { "*": admin } }

stores:
  main: { type: memory } # Every write is on the disk before it is acknowledged.

routes:
  - { match: "*", store: main }

# Outside data_dir, which only kvgate may read.
fdb: { cluster_file: /var/lib/kvgate/fdb.cluster }
