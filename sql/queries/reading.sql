-- What the API shows.

-- name: batch_status
-- One statement, so that the batch and its counts are of one moment.
SELECT ${batch_columns}, ${count_sums}
FROM batches b LEFT JOIN job_lines l ON l.batch_id = b.id
WHERE b.id IN :ids AND b.stage IN (1, 2)
GROUP BY ${batch_columns};

-- name: batch_owner
SELECT user_name, project FROM batches WHERE id = :id AND stage IN (1, 2);

-- name: newest_batches
SELECT id FROM batches
WHERE id < :before AND stage BETWEEN 1 AND :last_stage ORDER BY id DESC LIMIT :limit;

-- name: newest_batches_of_user
SELECT id FROM batches INDEXED BY batches_by_user
WHERE user_name = :user AND id < :before AND stage BETWEEN 1 AND :last_stage
ORDER BY id DESC LIMIT :limit;

-- name: job_page
-- `states` has a bit for each state that is wanted.
SELECT j.id, j.line, j.state, j.cause, j.memory, j.attempts, o.name, l.pool,
    a.started_at, a.finished_at, a.exit_code, a.error
FROM jobs j /* by key */
CROSS JOIN jobs o /* by key */ ON o.id = j.origin
CROSS JOIN job_lines l /* by key */ ON l.id = j.line
LEFT JOIN attempts a /* by key */ ON a.job = j.id AND a.number = j.attempts
WHERE j.id >= :low AND j.id < :high AND (:states >> j.state) & 1
ORDER BY j.id LIMIT :limit;

-- name: job_spec
SELECT o.id, o.spec FROM jobs j JOIN jobs o ON o.id = j.origin WHERE j.id = :id;

-- name: attempts_of_job
SELECT number, instance, started_at, finished_at, reason, exit_code, error
FROM attempts WHERE job = :id ORDER BY number;

-- name: small_log
SELECT content FROM logs WHERE job = :job AND attempt = :attempt;

-- name: gone_instances
SELECT name, pool, incarnation, offer, state FROM instances
WHERE state = 'Gone' AND (:pool IS NULL OR pool = :pool) ORDER BY changed_at DESC LIMIT :limit;

-- name: ended_jobs
-- For the export: the last attempt of each job that has ended, in the order of submission.
SELECT j.id, j.state, j.timeout, b.created_at, b.user_name, b.project, l.traits,
    a.started_at, a.finished_at
FROM jobs j /* by key */
CROSS JOIN job_lines l /* by key */ ON l.id = j.line
CROSS JOIN batches b /* by key */ ON b.id = l.batch_id
CROSS JOIN attempts a /* by key */ ON a.job = j.id AND a.number = j.attempts
WHERE j.id > :after AND j.state >= 5 AND l.pool = :pool
ORDER BY j.id LIMIT :limit;
