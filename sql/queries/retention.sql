-- Removing what is old.

-- name: old_requests
SELECT seq FROM requests INDEXED BY requests_by_age
WHERE finished_at < :before AND (idempotency_key IS NULL OR finished_at < :keyed_before)
LIMIT :limit;

-- name: delete_requests
DELETE FROM requests WHERE seq IN :ids;

-- name: old_instances
SELECT name FROM instances WHERE state = 'Gone' AND changed_at < :before LIMIT :limit;

-- name: delete_instances
DELETE FROM instances WHERE name IN :ids AND state = 'Gone';

-- name: idle_uploads
SELECT batch_id, number FROM upload_chunks
GROUP BY batch_id, number HAVING MAX(written_at) < :before LIMIT 1;

-- name: old_batches
SELECT id FROM batches INDEXED BY batches_by_age
WHERE logs_removed IN (0, 1) AND finished_at < :before AND stage = 2 LIMIT :limit;

-- name: expire_batches
UPDATE batches SET stage = 3 WHERE id IN :ids AND stage = 2 AND finished_at < :before;

-- name: old_logs
SELECT id FROM batches INDEXED BY batches_by_age
WHERE logs_removed = 0 AND finished_at < :before LIMIT 1;

-- name: logged_jobs_between
SELECT job FROM logs WHERE job >= :low AND job < :high ORDER BY job LIMIT :limit;

-- name: note_logs_removed
UPDATE batches SET logs_removed = 1 WHERE id = :id AND finished_at IS NOT NULL;

-- name: delete_logs
DELETE FROM logs WHERE job IN :ids;

-- name: delete_members
DELETE FROM members WHERE job IN :ids;

-- name: delete_attempts
DELETE FROM attempts WHERE job IN :ids;

-- name: delete_batch_uploads
DELETE FROM upload_chunks WHERE batch_id = :id;

-- name: delete_groups
DELETE FROM job_groups WHERE batch_id = :id;

-- name: delete_reserved_updates
DELETE FROM reserved_updates WHERE batch_id = :id;

-- name: old_sessions
SELECT digest FROM ended_sessions WHERE ends_at < :before LIMIT :limit;

-- name: delete_sessions
DELETE FROM ended_sessions WHERE digest IN :ids;

-- name: old_tokens
SELECT digest FROM tokens INDEXED BY tokens_by_expiry WHERE expires_at < :before LIMIT :limit;

-- name: delete_tokens
DELETE FROM tokens WHERE digest IN :ids;

-- name: unused_bytes
-- Of an SQLite file, which does not shrink.
SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size;
