openapi: 3.1.0
info:
  title: kvgate
  version: "1"
  description: |
    The admin listener. Times are seconds since 1970, durations are seconds, and rates are for one
    second, averaged over the last few. A request that a browser sends from another site is refused
    with 403. `x-grant` is the level that a caller needs on `system/admin`.
security: [{}, { basic: [] }]

x-anchors:
  - &text { type: string }
  - &maybe_text { type: [string, "null"] }
  - &whole { type: integer }
  - &maybe_whole { type: [integer, "null"] }
  - &number { type: number }
  - &maybe_number { type: [number, "null"] }
  - &flag { type: boolean }
  - &series { type: array, items: *maybe_number }
  - &traffic { $ref: "#/components/schemas/Traffic" }
  - &refusal { $ref: "#/components/responses/Refusal" }
  - &plain { text/plain: { schema: *text } }
  - &collection { name: collection, in: query, required: true, schema: *text, example: riak/default/users }
  - &page_limit { name: limit, in: query, schema: { type: integer, minimum: 1, maximum: 1000, default: 100 } }
  - &after { name: after, in: query, schema: *text, description: The `next` of the page before. }
  - &key { name: key, in: query, schema: *text, description: As the collection's `key_help` says. }
  - &id { name: id, in: query, schema: *text, description: In place of `key`. }
  - &moment { type: [number, string], description: "Seconds since 1970, or as in 2027-01-02T15:04:05Z." }
  - &version_schema { $ref: "#/components/schemas/Version" }
  - &revision
    version: *whole
    at: *number
    action: { enum: [put, delete, expire] }
    user: { type: [string, "null"], description: "The account, or the creator that a save of a thing named. Empty for the gateway itself, and null if it is not known." }
    account: *maybe_text
    comment: *text

paths:
  /healthz:
    get:
      summary: Whether the process answers at all, as it does during recovery
      security: []
      responses:
        "200": { description: It does., content: *plain }
  /readyz:
    get:
      summary: Whether it is ready for clients
      security: []
      parameters:
        - { name: role, in: query, schema: { enum: [primary, replica] }, description: And has this role. }
      responses:
        "200": { description: It is., content: *plain }
        "503": { description: It is not., content: *plain }
  /api/openapi.yaml:
    get:
      summary: This file
      security: []
      responses:
        "200": { description: OpenAPI., content: { application/yaml: { schema: *text } } }
  /metrics:
    get:
      summary: Figures for Prometheus
      x-grant: read
      responses:
        "200": { description: Its text format., content: *plain }
        default: *refusal

  /api:
    get:
      summary: The endpoints that take a login
      x-grant: read
      responses:
        "200":
          description: In no order.
          content:
            application/json:
              schema: { type: array, items: { type: object, properties: { method: *text, path: *text, grant: *text } } }
        default: *refusal
  /api/status:
    get:
      summary: Health, traffic, listeners, routes and stores
      x-grant: read
      responses:
        "200":
          description: The gateway at a glance.
          content: { application/json: { schema: { $ref: "#/components/schemas/Status" } } }
        default: *refusal
  /api/history:
    get:
      summary: Up to an hour of readings
      x-grant: read
      parameters:
        - { name: seconds, in: query, schema: { type: integer, minimum: 1, maximum: 3600, default: 3600 } }
      responses:
        "200":
          description: About 300 steps at most. A step has the worst of its tail latencies, and the mean of the rest.
          content:
            application/json:
              schema:
                type: object
                properties:
                  now: *number
                  step_seconds: *whole
                  times: { type: array, items: *number }
                  protocols: { type: object, additionalProperties: *series }
                  reads: *series
                  writes: *series
                  failures: *series
                  refusals: *series
                  conflicts: *series
                  connections: *series
                  memory_bytes: *series
                  p50_seconds: *series
                  p99_seconds: *series
                  p999_seconds: *series
                  disk_wait_p99_seconds: *series
        default: *refusal
  /api/clients:
    get:
      summary: The connections of the protocols' listeners
      x-grant: read
      parameters:
        - name: limit
          in: query
          description: Of each listener, newest first.
          schema: { type: integer, minimum: 1, maximum: 10000, default: 200 }
      responses:
        "200":
          description: For HTTP, the bytes leave out headers.
          content:
            application/json:
              schema:
                type: object
                properties:
                  total: *whole
                  clients:
                    type: array
                    items:
                      type: object
                      properties:
                        listener: *text
                        address: *text
                        user: *text
                        tls: *flag
                        connected_seconds: *whole
                        operations: *whole
                        received_bytes: *whole
                        sent_bytes: *whole
        default: *refusal
  /api/hot-keys:
    get:
      summary: The 20 most used keys, from a sample in which operations count half as much every 20 s
      x-grant: read
      responses:
        "200":
          description: Hottest first. `key` and `id` are null unless the caller may read the collection.
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  properties:
                    collection: *text
                    key: *maybe_text
                    id: *maybe_text
                    operations: *number
                    share: *number
                    write_share: *number
        default: *refusal
  /api/slow:
    get:
      summary: The last 64 operations that took `admin.slow` or longer
      x-grant: read
      responses:
        "200":
          description: Newest first. A slow batch is listed by the operation likeliest to be the cause.
          content: { application/json: { schema: { type: array, items: { $ref: "#/components/schemas/Operation" } } } }
        default: *refusal
  /api/unsupported:
    get:
      summary: The last 64 different refusals of what is not implemented
      x-grant: read
      responses:
        "200":
          description: Newest first.
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  properties: { protocol: *text, message: *text, count: *whole, last_at: *number, last_client: *text }
        default: *refusal
  /api/trace:
    get:
      summary: Operations as they run, on the collections that the caller may read
      x-grant: admin
      parameters:
        - { name: collection, in: query, schema: { type: string, default: "*" }, description: A pattern. }
        - { name: values, in: query, schema: { enum: [0, 1], default: 0 }, description: Show those of up to 1 KiB. }
        - { name: limit, in: query, schema: { type: integer, minimum: 1 }, description: End after this many. }
      responses:
        "200":
          description: One JSON object a line, and an empty line at the start and in each idle second.
          content:
            application/x-ndjson:
              schema:
                oneOf:
                  - $ref: "#/components/schemas/Operation"
                  - { type: object, required: [dropped], properties: { dropped: *whole } }
        default: *refusal

  /api/collections:
    get:
      summary: The collections that the caller may read, by name
      x-grant: read
      parameters:
        - { name: prefix, in: query, schema: *text }
        - { name: containing, in: query, schema: *text }
        - *after
        - *page_limit
      responses:
        "200":
          description: The sizes are null if the store cannot be asked.
          content:
            application/json:
              schema:
                type: object
                properties:
                  next: *maybe_text
                  collections:
                    type: array
                    items:
                      type: object
                      properties: { name: *text, store: *text, records: *maybe_whole, bytes: *maybe_whole, key_help: *text, history: *flag }
        default: *refusal
  /api/records:
    get:
      summary: A page of a collection, in the order of its stored keys
      description: It also takes `read` on the collection.
      x-grant: read
      parameters:
        - *collection
        - { name: from, in: query, schema: *text, description: The key to start at. }
        - *after
        - *page_limit
        - { name: max_value_bytes, in: query, schema: *whole, description: Leave out larger values. }
      responses:
        "200":
          description: A page also ends once it holds 1 MiB.
          content:
            application/json:
              schema:
                type: object
                properties:
                  records: { type: array, items: { $ref: "#/components/schemas/Record" } }
                  next: *maybe_text
        default: *refusal
  /api/record:
    get:
      summary: One record
      description: It also takes `read` on the collection.
      x-grant: read
      parameters:
        - *collection
        - *key
        - *id
      responses:
        "200": { description: The record., content: { application/json: { schema: { $ref: "#/components/schemas/Record" } } } }
        default: *refusal

  /api/record/versions:
    get:
      summary: A record's versions, newest first
      description: It also takes `read` on the collection, as do the next three.
      x-grant: read
      parameters:
        - *collection
        - *key
        - *id
        - { name: before, in: query, schema: *whole, description: The `next` of the page before. }
        - *page_limit
        - { name: max_value_bytes, in: query, schema: *whole, description: Leave out larger values. }
      responses:
        "200":
          description: A page also ends once it holds 4 MiB.
          content:
            application/json:
              schema:
                type: object
                properties: { key: *text, id: *text, versions: { type: array, items: *version_schema }, next: *maybe_whole }
        default: *refusal
  /api/record/version:
    get:
      summary: One version of a record, or the one that it had at a time
      x-grant: read
      parameters:
        - *collection
        - *key
        - *id
        - { name: version, in: query, schema: *whole }
        - { name: at, in: query, schema: *moment, description: In place of `version`. }
      responses:
        "200": { description: The version., content: { application/json: { schema: *version_schema } } }
        default: *refusal
  /api/record/diff:
    get:
      summary: What differs between two versions
      x-grant: read
      parameters:
        - *collection
        - *key
        - *id
        - { name: from, in: query, schema: *whole, description: By default the version before `to`. }
        - { name: to, in: query, schema: *whole, description: By default the latest. }
      responses:
        "200":
          description: A side that has nothing at a path is left out. A path leads into strings that hold JSON objects too.
          content:
            application/json:
              schema:
                type: object
                properties:
                  from: *maybe_whole
                  to: *whole
                  differences:
                    type: array
                    items:
                      type: object
                      required: [path]
                      properties: { path: { type: array, items: { type: [string, integer] } }, before: {}, after: {} }
        default: *refusal
  /api/records/changes:
    get:
      summary: The changes to a collection, newest first
      x-grant: read
      parameters:
        - *collection
        - { name: user, in: query, schema: *text }
        - { name: account, in: query, schema: *text, description: In place of `user`. }
        - { name: since, in: query, schema: *moment }
        - { name: until, in: query, schema: *moment }
        - *after
        - *page_limit
      responses:
        "200":
          description: A page.
          content:
            application/json:
              schema:
                type: object
                properties:
                  changes: { type: array, items: { type: object, properties: { key: *text, id: *text, <<: *revision } } }
                  next: *maybe_text
        default: *refusal
  /api/record/revert:
    post:
      summary: Gives a record an earlier value again, as a new version
      description: It also takes `write` on the collection. 409 if the record has changed, or the schema or a unique index refuses that value now.
      x-grant: admin
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [collection]
              properties:
                collection: *text
                key: *text
                id: *text
                version: *whole
                at: *moment
                if_version: { type: integer, description: The version that it must have now; 0 for none. }
                comment: *text
      responses:
        "200":
          description: Its new version, or null if it is now deleted.
          content: { application/json: { schema: { type: object, properties: { version: *maybe_whole } } } }
        default: *refusal
  /api/records/revert:
    post:
      summary: Undoes all that one user did since a time
      description: It is a dry run unless `dry_run` is false. One that fails part of the way can be sent again.
      x-grant: admin
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [since]
              properties:
                user: *text
                account: { type: string, description: In place of `user`. }
                since: *moment
                until: *moment
                collections: { type: string, default: "*", description: "A pattern, as in a route." }
                dry_run: { type: boolean, default: true }
                comment: *text
      responses:
        "200":
          description: What was done, or would be.
          content:
            application/json:
              schema:
                type: object
                properties:
                  dry_run: *flag
                  until: { type: number, description: Send it back to undo no later change than the dry run saw. }
                  totals:
                    type: object
                    properties: { restored: *whole, deleted: *whole, merged: *whole, left: *whole, failed: *whole }
                  denied_collections: { type: integer, description: "Passed over, as the caller lacks `write` on them." }
                  records:
                    type: array
                    description: The first 1,000.
                    items:
                      type: object
                      properties:
                        collection: *text
                        key: *text
                        id: *text
                        outcome: { enum: [restored, deleted, merged, left, failed] }
                        changes: *whole
                        reason: *maybe_text
        default: *refusal
  /api/records/erase-history:
    post:
      summary: Erases for good the history up to a time, of a collection or of one record
      description: It also takes `admin` on the collection. The records themselves stay.
      x-grant: admin
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [collection, until]
              properties: { collection: *text, key: *text, id: *text, until: *moment }
      responses:
        "200":
          description: How many changes were erased.
          content: { application/json: { schema: { type: object, properties: { erased: *whole } } } }
        default: *refusal

  /api/config:
    get:
      summary: The configuration in force, with its secrets hidden
      x-grant: read
      responses:
        "200":
          description: Every scalar is a string.
          content:
            application/json:
              schema: { type: object, properties: { file: *text, loaded_at: *number, config: { type: object } } }
        default: *refusal
  /api/reload:
    post:
      summary: Read the configuration again
      x-grant: admin
      responses:
        "200":
          description: It is in force. A bad file is 400, and changes nothing.
          content: { application/json: { schema: { type: object, properties: { reloaded: *text } } } }
        default: *refusal

  /api/migrations:
    get:
      summary: Each migration's phase and progress
      x-grant: read
      responses:
        "200":
          description: One for each route that has `migrate`, or is rolling back.
          content: { application/json: { schema: { type: array, items: { $ref: "#/components/schemas/Migration" } } } }
        default: *refusal
  /api/migrations/sources/{store}/erase:
    post:
      summary: Erase what finished migrations have left in a store
      x-grant: admin
      parameters:
        - { name: store, in: path, required: true, schema: *text }
      requestBody:
        content: { application/json: { schema: { type: object, properties: { confirmed: *flag } } } }
      responses:
        "200":
          description: Without `confirmed` it only counts.
          content: { application/json: { schema: { type: object, properties: { collections: *whole, erased: *flag } } } }
        default: *refusal

  /api/riak/bucket-types:
    get:
      summary: Riak's bucket types
      x-grant: read
      responses:
        "200":
          description: The configured ones, then those that were created.
          content: { application/json: { schema: { type: array, items: { $ref: "#/components/schemas/BucketType" } } } }
        default: *refusal
  /api/riak/bucket-types/{name}:
    get:
      summary: One bucket type
      x-grant: read
      parameters: &bucket_type_name
        - { name: name, in: path, required: true, schema: *text }
      responses: &bucket_type
        "200":
          description: The type as it is now.
          content: { application/json: { schema: { $ref: "#/components/schemas/BucketType" } } }
        default: *refusal
  /api/riak/bucket-types/{name}/create:
    post:
      summary: Create a bucket type, which is active at once
      x-grant: admin
      parameters: *bucket_type_name
      requestBody: &bucket_props
        content: { application/json: { schema: { type: object, properties: { props: { type: object } } } } }
      responses: *bucket_type
  /api/riak/bucket-types/{name}/update:
    post:
      summary: Change a bucket type's properties
      x-grant: admin
      parameters: *bucket_type_name
      requestBody: *bucket_props
      responses: *bucket_type

  /api/replication:
    get:
      summary: This node's role, the other nodes, and the archive
      x-grant: read
      responses:
        "200":
          description: Without `replication` in the configuration, it is a primary with no peers.
          content: { application/json: { schema: { $ref: "#/components/schemas/Replication" } } }
        default: *refusal
  /api/promote:
    post:
      summary: Make this node the primary
      x-grant: admin
      requestBody:
        content: { application/json: { schema: { type: object, properties: { force: *flag } } } }
      responses:
        "200":
          description: It is the primary. `planned` is whether the last one handed over.
          content:
            application/json:
              schema: { type: object, properties: { epoch: *whole, planned: *flag, pause_ms: *number } }
        default: *refusal

components:
  securitySchemes:
    basic: { type: http, scheme: basic }
  responses:
    Refusal:
      description: 400 invalid, 401 no login or a wrong one, 403 denied, 404 absent, 409 exists or conflict, 413 too large, 501 unsupported, 503 unavailable.
      content:
        application/json:
          schema:
            type: object
            properties:
              error: { type: object, properties: { code: *text, message: *text } }
  schemas:
    BucketType:
      type: object
      properties:
        name: *text
        configured: { type: boolean, description: "It comes from the configuration, and was not created." }
        props: { type: object }
    Traffic:
      type: object
      properties:
        operations: *number
        writes: *number
        failures: { type: number, description: "The gateway or a store could not do what was asked." }
        refusals: { type: number, description: "The request was not allowed, or not valid." }
        conflicts: { type: number, description: "A guard or a transaction did not hold." }
        p50_seconds: *maybe_number
        p99_seconds: *maybe_number
        total: { type: integer, description: Operations since the start. }
    Status:
      type: object
      properties:
        version: *text
        ready: *flag
        health: { enum: [ok, warning, critical] }
        problems:
          type: array
          description: Worst first.
          items:
            type: object
            properties: { severity: { enum: [warning, critical] }, kind: *text, name: *text, message: *text }
        user: { type: string, description: The caller. }
        uptime_seconds: *whole
        threads: *whole
        cores_in_use: *number
        memory_bytes: *whole
        machine_memory_bytes: *whole
        disk:
          type: [object, "null"]
          properties:
            folder: *text
            used_bytes: *whole
            free_bytes: *whole
            size_bytes: *whole
            reclaimable_bytes: *whole
            recovery_bytes: *whole
            upkeep: { enum: [idle, snapshot, compaction] }
            snapshots: *whole
            compacted_files: *whole
        traffic: *traffic
        listeners:
          type: array
          items:
            type: object
            properties:
              name: *text
              protocol: *maybe_text
              address: *text
              advertised: *text
              tls: *flag
              certificate_expires_at: *maybe_whole
              connections: *whole
              turned_away: *whole
        protocols:
          type: array
          items: { type: object, properties: { name: *text, unsupported: *whole, traffic: *traffic } }
        routes:
          type: array
          items:
            type: object
            properties:
              match: *text
              store: *text
              ttl_seconds: *maybe_number
              protocols: { type: array, items: *text }
              traffic: *traffic
        stores:
          type: array
          items:
            type: object
            properties:
              name: *text
              type: *text
              part_of: *maybe_text
              shared: *flag
              trouble: { type: [string, "null"], description: Why it is out of service. }
              local:
                type: [object, "null"]
                properties: { durability: *text, records: *whole, memory_bytes: *whole, max_memory_bytes: *whole }
              traffic: *traffic
        flows:
          type: array
          items:
            type: object
            properties: { protocol: *text, route: *text, store: *text, operations: *number, failures: *number }
    Record:
      type: object
      required: [key, id, version, generation, expires_at, bytes]
      properties:
        key: *text
        id: { type: string, description: "The stored key, in hexadecimal." }
        version: *whole
        generation: *whole
        expires_at: *maybe_number
        bytes: *whole
        value:
          description: 'Bytes that are not text are {"$hex": ...}, and a map with other keys than strings is {"$pairs": ...}.'
    Version:
      type: object
      required: [version, at, action, user, account, comment, bytes]
      properties:
        <<: *revision
        bytes: { type: [integer, "null"], description: "Null for a deletion, and for a value that was not kept." }
        value: {}
    Operation:
      type: object
      required: [at, seconds, batch, operation, collection, key, outcome, user, client]
      properties:
        at: *number
        seconds: { type: number, description: Of its whole batch. }
        batch: *whole
        operation: { enum: [get, scan, put, delete, edit, clear, commit] }
        collection: *text
        key: { type: [string, "null"], description: "For a range, where it begins." }
        outcome: *text
        user: *text
        client: *text
        guard: { enum: [absent, present, version] }
        edit: *text
        found: *flag
        index: *whole
        rows: *whole
        writes: *whole
        in_commit: *flag
        value_bytes: *whole
        value: {}
    Migration:
      type: object
      properties:
        match: *text
        from: *text
        to: *text
        phase: { enum: [copying, verified, switched, done] }
        until: *maybe_text
        activity: *text
        in_step: *flag
        backing_off: *flag
        error: *maybe_text
        collections: *whole
        records: *whole
        bytes: *whole
        copied: *whole
        verified: *whole
        rate: *number
        rate_bytes: *number
        lag: *whole
        lag_seconds: *number
        seconds_left: *maybe_number
        mismatches: *whole
        sampled_reads: *whole
        blockers:
          type: array
          items:
            type: object
            properties:
              kind: { enum: [differences, unserved, triggers, running, writes] }
              text: *text
              overridden: *flag
        switch_pause_ms: *maybe_number
    Replication:
      type: object
      properties:
        role: { enum: [primary, replica] }
        epoch: *whole
        node: *text
        position: *whole
        state: { enum: [serving, connecting, copying, catching up, following, refused] }
        primary: *maybe_text
        error: *maybe_text
        copies: { type: integer, description: "Nodes in touch, this one included." }
        lag_seconds: *number
        bytes_before_compression: *whole
        bytes_after_compression: *whole
        peers:
          type: array
          items:
            type: object
            properties:
              node: *text
              role: { enum: [primary, replica] }
              address: *maybe_text
              state: { enum: [following, catching up, copying, lost, upstream, elsewhere] }
              in_touch: *flag
              position: *whole
              lag_seconds: *number
              bytes_before_compression: *whole
              bytes_after_compression: *whole
        archive:
          type: [object, "null"]
          properties: { folder: *text, position: *whole, lag_seconds: *number, bytes: *whole, error: *maybe_text }
