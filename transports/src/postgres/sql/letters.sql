CREATE TABLE shardbridge_dlq (format_version integer NOT NULL);
INSERT INTO shardbridge_dlq VALUES (1);

CREATE TABLE shardbridge_queues (
    bridge text PRIMARY KEY,
    last_id bigint NOT NULL,
    entries bigint NOT NULL DEFAULT 0,
    bytes bigint NOT NULL DEFAULT 0
);

CREATE TABLE shardbridge_letters (
    bridge text,
    id bigint,
    piece bigint,
    frame bytea NOT NULL,
    PRIMARY KEY (bridge, id, piece)
);
