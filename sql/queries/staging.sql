-- What the API writes: requests, and batches that no one can see yet.

-- name: lock_sequences
UPDATE sequences SET last_request = last_request + :requests WHERE id = 1;

-- name: sequences
SELECT last_batch, last_request FROM sequences WHERE id = 1;

-- name: set_last_batch
UPDATE sequences SET last_batch = :last_batch WHERE id = 1;

-- name: requests_by_keys
SELECT idempotency_key, id, fingerprint FROM requests WHERE idempotency_key IN :ids;

-- name: add_requests
INSERT INTO requests
    (seq, id, user_name, name, body, created_at, idempotency_key, fingerprint, batch_id, pool,
    deadline, turn_order, status)
VALUES :rows;

-- name: request_answer
SELECT answer_status, answer FROM requests WHERE id = :id;

-- name: cancel_request
UPDATE requests
SET status = 'Cancelled', turn_order = NULL, finished_at = :now, answer_status = :status,
    answer = :answer
WHERE seq = :seq AND status = 'Pending';

-- name: add_batches
INSERT INTO batches (id, stage, user_name, project, name, attributes, priority,
    cancel_after_n_failures, callback, retry_of, hail_token, n_barriers, conditions, left_out,
    notify, resume_choices, records_files, task_ids, created_at)
VALUES :rows;

-- name: add_lines
INSERT INTO job_lines
    (id, batch_id, update_number, live, pool, group_path,
    traits, min_memory, min_timeout, ${count_columns})
VALUES :rows;

-- name: add_jobs
INSERT INTO jobs (id, line, state, origin, memory, timeout, feeds, name, attributes, spec)
VALUES :rows;

-- name: add_array_jobs
INSERT INTO jobs (id, line, state, origin, memory, timeout, feeds)
SELECT :first + n, :line, :state, :origin, :memory, :timeout, :feeds
FROM ordinals WHERE n < :count;

-- name: add_barriers
INSERT INTO barriers (id, remaining, first_job, end_job, feeds, attaches) VALUES :rows;

-- name: discard_batches
UPDATE batches SET stage = 3 WHERE id IN :ids AND stage = 0;

-- name: pending_submissions
SELECT body FROM requests INDEXED BY requests_pending WHERE turn_order >= 0 AND name = 'submit';

-- name: job_keys_between
SELECT id FROM jobs WHERE id >= :low AND id < :high ORDER BY id LIMIT :limit;

-- name: delete_jobs
DELETE FROM jobs WHERE id IN :ids;

-- name: barrier_keys_between
SELECT id FROM barriers WHERE id >= :low AND id < :high ORDER BY id LIMIT :limit;

-- name: delete_lines
DELETE FROM job_lines WHERE batch_id = :id;

-- name: delete_batch
DELETE FROM batches WHERE id = :id;
