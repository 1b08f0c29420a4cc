-- How the driver fills its memory: at start-up, and after a commit whose outcome is unknown.

-- name: begin_term
-- At least the time, so that terms also rise past those of a database that a backup replaced.
UPDATE leader SET term = CASE WHEN term < :now THEN :now ELSE term + 1 END, url = :url WHERE id = 1;

-- name: leader_address
SELECT term, url FROM leader WHERE id = 1;

-- name: schema_version
SELECT MAX(version) FROM schema_versions;

-- name: resume_term
-- Waits for any commit of ours that is still on its way. No row changed: we were replaced.
UPDATE leader SET commit_seq = commit_seq + 1 WHERE id = 1 AND term = :term;

-- name: leader
SELECT term, commit_seq FROM leader WHERE id = 1;

-- name: live_instances
SELECT ${instance_columns} FROM instances WHERE state IN ('Pending', 'Active', 'Draining');

-- name: instance_scopes
SELECT DISTINCT scope FROM instances WHERE scope IS NOT NULL;

-- name: batch_ids_at_stage
SELECT id FROM batches INDEXED BY batches_by_stage
WHERE stage = :stage AND id > :after ORDER BY id LIMIT :limit;

-- name: running_attempts
SELECT a.instance, a.started_at, a.device, ${job_columns}
FROM jobs j INDEXED BY jobs_by_line JOIN attempts a ON a.job = j.id AND a.number = j.attempts
WHERE j.line IN :ids AND j.state = ${running};

-- name: current_members
SELECT m.job, m.attempt, m.node, m.instance, m.address, m.port, m.device, m.finished_at, m.reason,
    m.exit_code, m.error, m.cpu_ms, m.peak_memory, m.details, m.cost
FROM jobs j /* by key */ JOIN members m ON m.job = j.id AND m.attempt = j.attempts
WHERE j.id IN :ids;

-- name: all_leases (long)
SELECT line, instance, jobs FROM leases;

-- name: open_barriers (long)
SELECT id, remaining, failed, first_job, end_job, feeds, attaches FROM barriers
WHERE remaining = 0 ORDER BY id;

-- name: recent_usage
SELECT pool, project, user_name, cpu, memory, gpus, slots, as_of FROM recent_usage;

-- name: project_costs (long)
SELECT project, SUM(cost) AS in_all, SUM(CASE WHEN day >= :day THEN cost ELSE 0 END) AS since_day
FROM daily_usage GROUP BY project;
