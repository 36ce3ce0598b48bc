, claims AS (
    SELECT claim.* FROM unnest($4, $5, $6) claim (binding, token, takes_over)
    WHERE claim.token = 0 OR NOT EXISTS (
        SELECT FROM shardbridge_volumes rival JOIN live ON live.id = holder
        WHERE bridge = $1 AND rival.binding = claim.binding AND rival.token > claim.token AND holder <> $2)
), closed AS (
    UPDATE shardbridge_volumes volume SET holder = $2, shard = $3, token = claims.token, is_open = false
    FROM claims
    WHERE bridge = $1 AND volume.binding = claims.binding AND ((holder, shard) = ($2, $3) OR takes_over AND (
        volume.token < claims.token OR NOT EXISTS (SELECT FROM live WHERE live.id = holder)))
    RETURNING volume.binding, id, is_open, newest, messages, bytes
), opened AS (
    INSERT INTO shardbridge_volumes (bridge, binding, holder, shard, token)
    SELECT $1, binding, $2, $3, token FROM claims
    RETURNING binding, id, is_open, newest, messages, bytes
)
SELECT * FROM closed WHERE messages > 0 UNION ALL TABLE opened ORDER BY id
