-- Moving the times of all that is under way, after the clock has stepped: see driver/clock.py.

-- name: latest_time
SELECT MAX(as_of) FROM recent_usage;

-- name: running_jobs
SELECT j.id FROM batches b INDEXED BY batches_by_stage
CROSS JOIN job_lines l ON l.batch_id = b.id
CROSS JOIN jobs j INDEXED BY jobs_by_line ON j.line = l.id AND j.state = ${running}
WHERE b.stage IN (1, 4) AND l.n_running > 0;

-- name: move_members (long)
UPDATE members SET finished_at = finished_at + :step
WHERE job IN :ids AND attempt = (SELECT attempts FROM jobs WHERE id = members.job);

-- name: move_attempts (long)
UPDATE attempts SET started_at = started_at + :step WHERE job IN :ids AND finished_at IS NULL;

-- name: move_backoffs (long)
UPDATE backoffs SET due = due + :step;

-- name: move_outbox (long)
UPDATE outbox SET due = due + :step WHERE due IS NOT NULL;

-- name: move_history (long)
UPDATE recent_usage SET as_of = as_of + :step;

-- name: move_uploads (long)
UPDATE upload_chunks SET written_at = written_at + :step WHERE chunk = -1;

-- name: move_batches (long)
UPDATE batches SET created_at = created_at + :step WHERE stage = 1;

-- name: move_lines (long)
UPDATE job_lines SET ready_since = ready_since + :step
WHERE batch_id IN (SELECT id FROM batches WHERE stage = 1);

-- name: move_instance
UPDATE instances SET ends_at = ends_at + :step, origin = :origin WHERE name = :name;
