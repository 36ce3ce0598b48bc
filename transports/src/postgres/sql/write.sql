-- One statement, so that a client which freezes holds no lock. The lock on a volume's row is the fence: a claim that
-- has changed its holder is waited for, and the row is then looked at again.
--
-- It is a function because planning it takes longer than running it, and a pooler keeps no prepared statement.
-- The settings make the one plan look rows up by their keys, however empty the tables were when it was made.
CREATE FUNCTION shardbridge_write(
    bigint, integer, bigint[],
    bigint[], bigint[], bigint[], bigint[], integer[], integer[], bytea,
    bigint[], bigint[], text[], bigint[]
) RETURNS TABLE (volume_id bigint, volume_messages bigint) LANGUAGE plpgsql
SET lock_timeout = '2s' SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$ BEGIN RETURN QUERY
    WITH held AS (
        SELECT id, newest FROM shardbridge_volumes volume
        WHERE id = ANY ($3) AND holder = $1 AND shard = $2
        ORDER BY id FOR UPDATE OF volume
    ), added AS (
        INSERT INTO shardbridge_parts (volume, position, messages, bytes, frame)
        SELECT volume, position, messages, bytes, substring($10 FROM start FOR size)
        FROM unnest($4, $5, $6, $7, $8, $9) part (volume, position, messages, bytes, start, size)
        JOIN held ON held.id = volume AND position > held.newest
        RETURNING volume, position, messages, bytes
    ), marks AS (
        SELECT volume, position, records::integer[], bytes
        FROM unnest($11, $12, $13, $14) mark (volume, position, records, bytes) JOIN held ON held.id = volume
    ), removed AS (
        DELETE FROM shardbridge_parts part USING marks
        WHERE (part.volume, part.position) = (marks.volume, marks.position) AND records IS NULL
        RETURNING part.volume, 0, -part.messages, -part.bytes
    ), thinned AS (
        UPDATE shardbridge_parts part
        SET done = done || records, messages = messages - cardinality(records), bytes = part.bytes - marks.bytes
        FROM marks
        WHERE (part.volume, part.position) = (marks.volume, marks.position) AND NOT done && records
        RETURNING part.volume, 0, -cardinality(records), -marks.bytes
    ), changes AS (
        SELECT volume, max(position) AS newest, sum(messages) AS messages, sum(bytes) AS bytes
        FROM (TABLE added UNION ALL TABLE removed UNION ALL TABLE thinned UNION ALL SELECT id, 0, 0, 0 FROM held) change
        GROUP BY volume
    )
    -- Even a repeat changes the row, and so waits for the standby.
    UPDATE shardbridge_volumes volume
    SET newest = greatest(volume.newest, changes.newest),
        messages = volume.messages + changes.messages,
        bytes = volume.bytes + changes.bytes
    FROM changes WHERE volume.id = changes.volume
    RETURNING volume.id, volume.messages;
END $$;
