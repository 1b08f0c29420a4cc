-- The callbacks and notifications that are owed.

-- name: add_to_outbox
-- A batch may grow and end again, but it starts and first fails only once.
INSERT INTO outbox (about, number, event, user_name, target, due) VALUES :rows
ON CONFLICT (about, number, event) DO UPDATE SET target = excluded.target,
    due = CASE WHEN event IN ('start', 'failure') THEN due ELSE excluded.due END,
    tries = CASE WHEN event IN ('start', 'failure') THEN tries ELSE 0 END,
    error = CASE WHEN event IN ('start', 'failure') THEN error END;

-- name: due_in_outbox
SELECT * FROM (
    SELECT about, number, event, user_name, target, due, tries,
        ROW_NUMBER() OVER (PARTITION BY user_name, event = 'callback' ORDER BY due) AS place
    FROM outbox INDEXED BY outbox_by_due WHERE due <= :now
) o ORDER BY place, due LIMIT :limit;

-- name: note_delivery
-- If the batch has grown and ended again meanwhile, the row has another due time and stays owed.
UPDATE outbox SET due = :next_due, tries = tries + :tried, error = :error
WHERE about = :about AND number = :number AND event = :event AND due = :due;

-- name: notifications_about
SELECT number, event, target, due, tries, error FROM outbox
WHERE about = :about AND event <> 'callback' ORDER BY number, event DESC;

-- name: delete_from_outbox
DELETE FROM outbox WHERE about = :about;
