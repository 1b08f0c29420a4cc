-- Schedules, and their firings.

-- name: find_schedules
SELECT ${schedule_columns}, (SELECT b.state FROM batches b WHERE b.id = s.last_batch) AS last_state
FROM schedules s WHERE 1 = 1 /* where */ ORDER BY s.user_name, s.name;

-- name: schedule
SELECT ${schedule_columns}, s.batch FROM schedules s WHERE s.user_name = :user AND s.name = :name;

-- name: count_schedules
SELECT COUNT(*) FROM schedules WHERE user_name = :user;

-- name: due_schedules
SELECT * FROM (
    SELECT ${schedule_columns}, b.id IS NOT NULL AS is_running,
        ROW_NUMBER() OVER (PARTITION BY s.user_name ORDER BY s.due, s.name) AS place
    FROM schedules s INDEXED BY schedules_by_due
    LEFT JOIN batches b /* by key */ ON b.id = s.last_batch AND b.stage = 1
    WHERE s.due <= :now AND (b.id IS NULL OR s.if_running <> 'wait')
) s ORDER BY place, due LIMIT :limit;

-- name: put_schedule
INSERT INTO schedules (user_name, name, cron, zone, if_missed, if_running, due, batch)
VALUES (:user, :name, :cron, :zone, :if_missed, :if_running, :due, :batch)
ON CONFLICT (user_name, name) DO UPDATE SET cron = excluded.cron, zone = excluded.zone,
    if_missed = excluded.if_missed, if_running = excluded.if_running, due = excluded.due,
    batch = excluded.batch;

-- name: conclude_firing
-- A compare-and-set, in the commit that takes the batch in: so no firing has two.
UPDATE schedules SET due = :next_due, last_firing = :at, last_outcome = :outcome,
    last_batch = COALESCE(:batch, last_batch)
WHERE user_name = :user AND name = :name AND due = :due;

-- name: delete_schedule
DELETE FROM schedules WHERE user_name = :user AND name = :name;
