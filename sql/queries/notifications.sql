-- The messages that people are owed.

-- name: add_first_notifications
INSERT OR IGNORE INTO notifications (about, number, event, user_name, target, due) VALUES :rows;

-- name: add_notifications
INSERT INTO notifications (about, number, event, user_name, target, due) VALUES :rows
ON CONFLICT (about, number, event) DO UPDATE SET target = excluded.target, due = excluded.due,
    tries = 0, error = NULL;

-- name: due_notifications
SELECT * FROM (
    SELECT about, number, event, user_name, target, due, tries,
        ROW_NUMBER() OVER (PARTITION BY user_name ORDER BY due) AS place
    FROM notifications INDEXED BY notifications_by_due WHERE due <= :now
) n ORDER BY place, due LIMIT :limit;

-- name: note_notification
-- Unless the batch has grown and ended again meanwhile, which sets another due time.
UPDATE notifications SET due = :next_due, tries = tries + :tried, error = :error
WHERE about = :about AND number = :number AND event = :event AND due = :due;

-- name: notifications_about
SELECT number, event, target, due, tries, error FROM notifications WHERE about = :about
ORDER BY number, event DESC;

-- name: delete_notifications
DELETE FROM notifications WHERE about = :about;
