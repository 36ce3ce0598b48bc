CREATE TABLE shardbridge_cluster (
    format_version integer NOT NULL,
    revision bigint NOT NULL
);
INSERT INTO shardbridge_cluster VALUES (1, 1);

CREATE TABLE shardbridge_leases (
    id bigint PRIMARY KEY,
    ttl_ms bigint NOT NULL,
    renewed_at timestamptz NOT NULL
);

CREATE TABLE shardbridge_keys (
    key text COLLATE "C" PRIMARY KEY,
    value bytea NOT NULL,
    create_revision bigint NOT NULL,
    mod_revision bigint NOT NULL,
    lease bigint REFERENCES shardbridge_leases ON DELETE CASCADE
);

UPDATE shardbridge_cluster SET revision = 9;
INSERT INTO shardbridge_keys VALUES ('kept', '\x00ff', 4, 7, NULL);
