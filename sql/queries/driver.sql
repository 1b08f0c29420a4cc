-- What the driver reads and writes in its turns. db/queries.py describes the notation.

-- name: fence_commit
-- The first write of every turn; the row lock makes a takeover wait for the turn to end.
-- No row changed: we were replaced, or memory missed a commit.
UPDATE leader SET commit_seq = commit_seq + 1
WHERE id = 1 AND term = :term AND commit_seq = :commit_seq;

-- name: pending_requests
-- By status and not by a cursor, since ids may commit out of order.
SELECT seq, id, user_name, name, body, created_at, deadline, batch_id
FROM requests INDEXED BY requests_pending
WHERE turn_order >= 0 ORDER BY turn_order, seq LIMIT :limit;

-- name: claim_requests
UPDATE requests SET status = 'Running' WHERE seq IN :ids AND status = 'Pending';

-- name: claimed_requests
SELECT seq FROM requests WHERE seq IN :ids AND status = 'Running';

-- name: answer_requests
INSERT INTO requests
    (seq, id, user_name, name, body, created_at, status, finished_at, answer_status, answer)
VALUES :rows
ON CONFLICT (seq) DO UPDATE SET turn_order = NULL, status = excluded.status,
    finished_at = excluded.finished_at, answer_status = excluded.answer_status,
    answer = excluded.answer;

-- name: batches_by_id
SELECT ${batch_columns} FROM batches b WHERE b.id IN :ids;

-- name: bare_batches_by_id
SELECT ${bare_batch_columns} FROM batches b WHERE b.id IN :ids;

-- name: attributes_of_batch
SELECT attributes FROM batches WHERE id = :id;

-- name: lines_of_batches
SELECT ${line_columns} FROM job_lines INDEXED BY lines_by_batch
WHERE batch_id IN :ids AND live = 1;

-- name: jobs_of_line
-- The read-ahead, and the slices of a cancel. A short spec comes along, to save reading it later.
-- The numbers are one value, since MySQL's library takes long over each.
SELECT JSON_ARRAY(j.id, j.line, j.state, j.origin, j.memory, j.timeout, NULL, j.attempts, j.losses,
    j.retries, j.cause), j.feeds, CASE WHEN LENGTH(j.spec) <= 256 THEN j.spec END
FROM jobs j INDEXED BY jobs_by_line
WHERE j.line = :line AND j.state = :state AND j.id > :after ORDER BY j.id LIMIT :limit;

-- name: jobs_by_key
SELECT ${job_columns} FROM jobs j /* by key */ WHERE j.id IN :ids;

-- name: specs_by_origin
SELECT id, spec FROM jobs /* by key */ WHERE id IN :ids;

-- name: barriers_by_key
SELECT id, remaining, failed, first_job, end_job, feeds, attaches FROM barriers WHERE id IN :ids;

-- name: earliest_backoffs
SELECT job, due FROM backoffs INDEXED BY backoffs_by_due ORDER BY due LIMIT :limit;

-- name: set_job_states
UPDATE jobs /* by key */
SET state = CASE :state WHEN ${leased} THEN ${ready} ELSE :state END,
    attempts = :attempts, losses = :losses, retries = :retries, cause = :cause
WHERE id IN :ids;

-- name: move_jobs
UPDATE jobs /* by key */ SET line = :line, memory = :memory, timeout = :timeout WHERE id IN :ids;

-- name: add_made_lines
INSERT INTO job_lines (id, batch_id, update_number, held, stuck, pool, group_path, traits,
    min_memory, min_timeout, ${count_columns})
VALUES :rows;

-- name: lower_floor
UPDATE job_lines
SET min_memory = CASE WHEN min_memory < :memory THEN min_memory ELSE :memory END,
    min_timeout = CASE WHEN min_timeout < :timeout THEN min_timeout ELSE :timeout END
WHERE id = :id;

-- name: set_line_holds
UPDATE job_lines SET held = :held WHERE id IN :ids;

-- name: set_line_successors
INSERT INTO job_lines (id, successor, ${count_columns}) VALUES :rows
ON CONFLICT (id) DO UPDATE SET successor = excluded.successor;

-- name: amend_batch
UPDATE batches SET name = :name, priority = :priority, conditions = :conditions WHERE id = :id;

-- name: set_batch_attributes
UPDATE batches SET attributes = :attributes WHERE id = :id;

-- name: keep_logs
UPDATE batches SET logs_removed = 0 WHERE id = :id;

-- name: note_requeue
UPDATE attempts SET reason = 'requeued' WHERE job = :job AND number = :number;

-- name: ended_batch_states
SELECT id, state FROM batches WHERE id IN :ids AND finished_at IS NOT NULL;

-- name: set_line_counts
INSERT INTO job_lines (id, busy_ms, cost, ready_since, ${count_columns}) VALUES :rows
ON CONFLICT (id) DO UPDATE SET ${count_updates}, busy_ms = excluded.busy_ms, cost = excluded.cost,
    ready_since = excluded.ready_since;

-- name: set_batch_states
UPDATE batches
SET stage = :stage, finished_at = :finished_at, cancel_cause = :cause, state = :state
WHERE id IN :ids;

-- name: set_barrier_counts
UPDATE barriers SET remaining = :remaining, failed = :failed WHERE id IN :ids;

-- name: delete_barriers
DELETE FROM barriers WHERE id IN :ids;

-- name: add_backoffs
INSERT INTO backoffs (job, due) VALUES :rows;

-- name: delete_backoffs
DELETE FROM backoffs WHERE job IN :ids;

-- name: start_attempts
INSERT INTO attempts (job, number, instance, started_at) VALUES :rows;

-- name: end_attempts
INSERT INTO attempts (job, number, instance, started_at, finished_at, reason, exit_code, error,
    cpu_ms, peak_memory, details, cost)
VALUES :rows
ON CONFLICT (job, number) DO UPDATE SET finished_at = excluded.finished_at,
    reason = excluded.reason, exit_code = excluded.exit_code, error = excluded.error,
    cpu_ms = excluded.cpu_ms, peak_memory = excluded.peak_memory, details = excluded.details,
    cost = excluded.cost;

-- name: set_attempt_devices
INSERT INTO attempts (job, number, instance, started_at, device) VALUES :rows
ON CONFLICT (job, number) DO UPDATE SET device = excluded.device;

-- name: start_members
INSERT INTO members (job, attempt, node, instance, address, port, device) VALUES :rows;

-- name: end_members
INSERT INTO members (job, attempt, node, instance, finished_at, reason, exit_code, error,
    cpu_ms, peak_memory, details, cost)
VALUES :rows
ON CONFLICT (job, attempt, node) DO UPDATE SET finished_at = excluded.finished_at,
    reason = excluded.reason, exit_code = excluded.exit_code, error = excluded.error,
    cpu_ms = excluded.cpu_ms, peak_memory = excluded.peak_memory, details = excluded.details,
    cost = excluded.cost;

-- name: add_logs
INSERT INTO logs (job, attempt, content) VALUES :rows;

-- name: put_instances
INSERT INTO instances (${instance_columns}, scope, changed_at) VALUES :rows
ON CONFLICT (name) DO UPDATE SET pool = excluded.pool, state = excluded.state,
    incarnation = excluded.incarnation, offer = excluded.offer, origin = excluded.origin,
    ends_at = excluded.ends_at, reason = excluded.reason, scope = excluded.scope,
    changed_at = excluded.changed_at;

-- name: keep_instance_output
UPDATE instances SET output = :output WHERE name = :name AND output IS NULL;

-- name: add_instance_sizes
INSERT INTO instance_sizes (pool, cpu, memory, gpus) VALUES :rows
ON CONFLICT (pool, cpu, memory, gpus) DO UPDATE SET gpus = excluded.gpus;

-- name: put_recent_usage
INSERT INTO recent_usage (pool, project, user_name, cpu, memory, gpus, slots, as_of) VALUES :rows
ON CONFLICT (pool, project, user_name) DO UPDATE SET cpu = excluded.cpu,
    memory = excluded.memory, gpus = excluded.gpus, slots = excluded.slots, as_of = excluded.as_of;

-- name: put_settings
INSERT INTO settings (kind, name, body) VALUES :rows
ON CONFLICT (kind, name) DO UPDATE SET body = excluded.body;

-- name: set_line_causes
UPDATE job_lines SET cause = :cause WHERE id IN :ids;

-- name: add_daily_usage
INSERT INTO daily_usage
    (day, pool, project, user_name, core_hours, memory_gib_hours, gpu_hours, cost, n_starts,
    wait_hours, measured_core_hours, used_core_hours, measured_gib_hours, peak_gib_hours,
    measured_gpu_hours, busy_gpu_hours, longest_wait_hours)
VALUES :rows
ON CONFLICT (day, pool, project, user_name) DO UPDATE SET
    core_hours = core_hours + excluded.core_hours, gpu_hours = gpu_hours + excluded.gpu_hours,
    memory_gib_hours = memory_gib_hours + excluded.memory_gib_hours, cost = cost + excluded.cost,
    n_starts = n_starts + excluded.n_starts, wait_hours = wait_hours + excluded.wait_hours,
    measured_core_hours = measured_core_hours + excluded.measured_core_hours,
    used_core_hours = used_core_hours + excluded.used_core_hours,
    measured_gib_hours = measured_gib_hours + excluded.measured_gib_hours,
    peak_gib_hours = peak_gib_hours + excluded.peak_gib_hours,
    measured_gpu_hours = measured_gpu_hours + excluded.measured_gpu_hours,
    busy_gpu_hours = busy_gpu_hours + excluded.busy_gpu_hours,
    longest_wait_hours = CASE WHEN longest_wait_hours > excluded.longest_wait_hours
        THEN longest_wait_hours ELSE excluded.longest_wait_hours END;

-- name: groups_of_batches
SELECT ${group_columns} FROM job_groups WHERE batch_id IN :ids AND live = 1;

-- name: set_group_states
INSERT INTO job_groups (id, finished_at, cancelled) VALUES :rows
ON CONFLICT (id) DO UPDATE SET finished_at = excluded.finished_at, cancelled = excluded.cancelled;

-- name: cancel_ended_group
UPDATE job_groups SET cancelled = 1 WHERE batch_id = :id AND live = 1
    AND HEX(path) = HEX(:path);

-- name: cancel_ended_batch
UPDATE batches SET cancel_cause = :cause, state = 'Cancelled'
WHERE id = :id AND stage = 2 AND cancel_cause = 0;

-- name: put_leases
INSERT INTO leases (line, instance, jobs) VALUES :rows
ON CONFLICT (line, instance) DO UPDATE SET jobs = excluded.jobs;

-- name: delete_leases
DELETE FROM leases WHERE instance = :instance AND line IN :ids;
