-- Batches that grow, and uploads in chunks.

-- name: batch_extent
-- What is committed: the batch's updates, barriers, lines and jobs. Then its lines that are not.
SELECT b.n_updates, b.n_barriers, COALESCE(SUM(l.live), 0) AS n_lines,
    COALESCE(SUM(l.live * (${n_jobs})), 0) AS n_jobs, COALESCE(SUM(1 - l.live), 0) AS n_staged
FROM batches b LEFT JOIN job_lines l ON l.batch_id = b.id WHERE b.id = :id
GROUP BY b.n_updates, b.n_barriers;

-- name: pending_updates
SELECT id FROM requests INDEXED BY requests_pending
WHERE turn_order >= 0 AND name = 'add_jobs' AND batch_id = :id;

-- name: named_jobs (long)
-- The first and last job of each entry that has one of the names.
SELECT o.name, MIN(j.id), MAX(j.id) FROM jobs j /* by key */
CROSS JOIN jobs o /* by key */ ON o.id = j.origin
WHERE j.id >= :low AND j.id < :high AND o.name IN :names GROUP BY o.name, j.origin ORDER BY 2;

-- name: staged_lines
SELECT ${line_columns} FROM job_lines WHERE batch_id = :id AND live = 0;

-- name: batches_with_staged_lines
SELECT DISTINCT batch_id FROM job_lines WHERE live = 0;

-- name: commit_staged_lines
UPDATE job_lines SET live = 1, ready_since = :now WHERE batch_id = :id AND live = 0;

-- name: delete_staged_lines
DELETE FROM job_lines WHERE batch_id = :id AND live = 0;

-- name: note_update
UPDATE batches SET n_updates = n_updates + 1, n_barriers = :n_barriers, logs_removed = 0
WHERE id = :id;

-- name: set_job_feeds
UPDATE jobs /* by key */ SET feeds = :feeds WHERE id IN :ids;

-- name: next_upload
UPDATE batches SET n_uploads = n_uploads + 1 WHERE id = :batch;

-- name: open_upload
-- Chunk -1 stands for the upload itself, and holds the digest of its idempotency key.
INSERT INTO upload_chunks (batch_id, number, chunk, body, written_at)
SELECT id, n_uploads, -1, :key, :now FROM batches WHERE id = :batch;

-- name: uploads_with_key
SELECT number FROM upload_chunks WHERE batch_id = :batch AND chunk = -1 AND body = :key;

-- name: chunks_of_upload
SELECT chunk, LENGTH(body) AS size FROM upload_chunks
WHERE batch_id = :batch AND number = :number ORDER BY chunk;

-- name: put_chunk
INSERT INTO upload_chunks (batch_id, number, chunk, body, written_at)
VALUES (:batch, :number, :chunk, :body, :now)
ON CONFLICT (batch_id, number, chunk) DO UPDATE SET body = excluded.body,
    written_at = excluded.written_at;

-- name: chunk_body
SELECT body FROM upload_chunks WHERE batch_id = :batch AND number = :number AND chunk = :chunk;

-- name: delete_upload
DELETE FROM upload_chunks WHERE batch_id = :batch AND number = :number;

-- name: entries_of_lines
SELECT DISTINCT origin, line FROM jobs /* by key */ WHERE id >= :low AND id < :high;
