-- What the API shows. A query with /* where */ takes further conditions from db/search.py.
-- `b.stage + 0` keeps the index on the stage, which nearly every batch matches, from being chosen.

-- name: batch_status
-- It is one statement, so that the batch and its counts agree.
SELECT ${batch_columns}, ${retried_as}, ${count_sums}
FROM batches b LEFT JOIN job_lines l ON l.batch_id = b.id AND l.live = 1
WHERE b.id IN :ids AND b.stage + 0 IN (1, 2)
GROUP BY b.id;

-- name: bare_batch_status
SELECT ${bare_batch_columns}, ${retried_as}, ${count_sums}
FROM batches b LEFT JOIN job_lines l ON l.batch_id = b.id AND l.live = 1
WHERE b.id IN :ids AND b.stage + 0 IN (1, 2)
GROUP BY b.id;

-- name: own_batches
SELECT id FROM batches /* by key */ WHERE id IN :ids AND user_name = :user AND stage IN (1, 2);

-- name: batch_owner
SELECT id, user_name, project FROM batches WHERE id = :id AND stage IN (1, 2);

-- name: find_batches
SELECT b.id, b.user_name, b.project, COALESCE(LENGTH(b.attributes), 0) AS size
FROM batches b WHERE b.stage + 0 IN (1, 2) /* where */
ORDER BY b.id DESC LIMIT :limit OFFSET :skip;

-- name: count_batches (long)
SELECT b.state, COUNT(*) FROM batches b WHERE b.stage + 0 IN (1, 2) /* where */ GROUP BY b.state;

-- name: sum_lines
SELECT ${count_sums} FROM batches b CROSS JOIN job_lines l ON l.batch_id = b.id
WHERE b.stage + 0 IN (1, 2) AND l.live = 1 /* where */;

-- name: count_jobs (long)
SELECT j.state, COUNT(*) FROM batches b
CROSS JOIN job_lines l ON l.batch_id = b.id
CROSS JOIN jobs j INDEXED BY jobs_by_line ON j.line = l.id
CROSS JOIN jobs o /* by key */ ON o.id = j.origin
WHERE b.stage + 0 IN (1, 2) AND l.live = 1 /* where */ GROUP BY j.state;

-- name: line_counts
SELECT l.id, ${count_columns} FROM job_lines l WHERE l.batch_id = :batch AND l.live = 1 /* where */;

-- name: group_counts
-- MySQL compares text without its trailing spaces.
SELECT l.group_path, ${count_sums} FROM job_lines l
WHERE l.batch_id = :batch AND l.live = 1 AND l.group_path IS NOT NULL
GROUP BY l.group_path, LENGTH(l.group_path);

-- name: job_page
-- Read it through `read_jobs`, which adds the columns that its caller wants, and the tables that
-- have them. The line hides jobs whose update is not committed.
SELECT j.id, j.state /* columns */ FROM jobs j /* by key */ /* origin_join */
CROSS JOIN job_lines l /* by key */ ON l.id = j.line /* other_joins */
WHERE j.id >= :low AND j.id < :high AND l.live = 1 /* where */
ORDER BY j.id LIMIT :limit OFFSET :skip;

-- name: keys_of_line
SELECT j.id FROM jobs j INDEXED BY jobs_by_line
WHERE j.line = :line AND j.state = :state AND j.id > :after ORDER BY j.id LIMIT :limit;

-- name: failed_jobs
-- A sample, by another index. Reading its keys and then `job_page` takes twice as long on MySQL.
SELECT j.id, j.state, j.cause, a.exit_code, a.error FROM jobs j INDEXED BY jobs_by_line
LEFT JOIN attempts a /* by key */ ON a.job = j.id AND a.number = j.attempts
WHERE j.line IN :ids AND j.state IN ${failures} LIMIT :limit;

-- name: longest_timeout
SELECT MAX(j.timeout) FROM jobs j INDEXED BY jobs_by_line
WHERE j.line = :line AND j.state IN :states;

-- name: last_job
SELECT MAX(id) FROM jobs WHERE id < :high;

-- name: spec_sizes
SELECT id, LENGTH(spec) AS size FROM jobs /* by key */ WHERE id IN :ids;

-- name: job_spec
SELECT o.id, o.spec FROM jobs j JOIN jobs o ON o.id = j.origin WHERE j.id = :id;

-- name: jobs_for_retry
-- Gives the jobs that did not succeed, and the first job of each entry whose spec has this text.
SELECT j.id, j.state, j.cause, j.origin, j.line, l.update_number
FROM jobs j /* by key */ CROSS JOIN job_lines l /* by key */ ON l.id = j.line
WHERE j.id >= :low AND j.id < :high AND (j.state <> ${success} OR INSTR(j.spec, :text) > 0)
ORDER BY j.id;

-- name: traits_of_lines
SELECT id, pool, traits FROM job_lines WHERE id IN :ids;

-- name: attempts_of_job
SELECT number, instance, started_at, finished_at, reason, exit_code, error, cpu_ms, peak_memory,
    details, cost
FROM attempts WHERE job = :id ORDER BY number;

-- name: members_of_job
SELECT attempt, node, instance, address, finished_at, reason, exit_code, error
FROM members WHERE job = :id AND attempt > :after ORDER BY attempt, node;

-- name: attempt_is_running
SELECT 1 FROM attempts WHERE job = :job AND number = :attempt AND finished_at IS NULL;

-- name: small_log
SELECT content FROM logs WHERE job = :job AND attempt = :attempt;

-- name: gone_instances
SELECT ${instance_columns} FROM instances
WHERE state = 'Gone' AND (:pool IS NULL OR pool = :pool) ORDER BY changed_at DESC LIMIT :limit;

-- name: instance_by_name
SELECT ${instance_columns}, output FROM instances WHERE name = :name;

-- name: find_requests
SELECT r.seq, r.id, r.name, r.user_name, r.status, r.batch_id, r.pool,
    CASE WHEN :whole THEN r.body END AS body, CASE WHEN :whole THEN r.answer END AS answer,
    r.created_at, r.finished_at
FROM requests r WHERE 1 = 1 /* where */ ORDER BY r.seq DESC LIMIT :limit;

-- name: find_request_sizes
SELECT r.seq, LENGTH(r.body) + COALESCE(LENGTH(r.answer), 0) AS size
FROM requests r WHERE 1 = 1 /* where */ ORDER BY r.seq DESC LIMIT :limit;

-- name: first_day
SELECT MIN(day) FROM daily_usage;

-- name: daily_usage
SELECT u.day, u.pool, u.project, u.user_name, u.core_hours, u.memory_gib_hours, u.gpu_hours, u.cost,
    u.n_starts, u.wait_hours, u.measured_core_hours, u.used_core_hours, u.measured_gib_hours,
    u.peak_gib_hours, u.measured_gpu_hours, u.busy_gpu_hours, u.longest_wait_hours
FROM daily_usage u WHERE u.day BETWEEN :first AND :last /* where */;

-- name: attempts_of_jobs
SELECT job, number, instance, started_at, finished_at, reason, exit_code FROM attempts
WHERE job IN :ids ORDER BY job, number;

-- name: entries_between
SELECT id, name, CASE WHEN LENGTH(attributes) <= 8192 THEN attributes END,
    CASE WHEN INSTR(spec, '"after"') > 0 THEN JSON_EXTRACT(CAST(spec AS CHAR), '$$.after') END,
    CASE WHEN INSTR(spec, '"after_each"') > 0
        THEN JSON_EXTRACT(CAST(spec AS CHAR), '$$.after_each') END
FROM jobs /* by key */ WHERE id >= :low AND id < :high AND id = origin ORDER BY id;

-- name: states_between
SELECT origin, state, COUNT(*) FROM jobs /* by key */ WHERE id >= :low AND id < :high
GROUP BY origin, state;

-- name: update_of_job
SELECT l.update_number FROM jobs j JOIN job_lines l ON l.id = j.line WHERE j.id = :id;

-- name: logs_are_removed
SELECT 1 FROM batches WHERE id = :id AND logs_removed = 1;
