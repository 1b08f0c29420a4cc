-- Every message that is owed to someone: a callback, or a notification by mail or chat.
-- `about` is a batch's id, or USER/NAME of a schedule. For the event 'callback', `number` is that of
-- a group, or 0 for the whole batch. For other events it is the place in `notify`.
-- A row stays once it is no longer `due`, so that a start or a first failure is told only once.
CREATE TABLE IF NOT EXISTS outbox (
    about VARCHAR(130) NOT NULL,
    number INTEGER NOT NULL,
    event VARCHAR(16) NOT NULL,
    user_name VARCHAR(64) NOT NULL,
    target TEXT NOT NULL,
    due BIGINT,
    tries INTEGER NOT NULL DEFAULT 0,
    error TEXT,
    PRIMARY KEY (about, number, event)
) ${options};
CREATE INDEX outbox_by_due ON outbox (due);

INSERT OR IGNORE INTO outbox (about, number, event, user_name, target, due, tries, error)
SELECT about, number, event, user_name, target, due, tries, error FROM notifications;

-- A callback whose batch has been deleted would never have been sent, so the join drops it.
INSERT OR IGNORE INTO outbox (about, number, event, user_name, target, due, tries)
SELECT b.id, c.target % 100000000, 'callback', b.user_name, c.url, c.due, c.tries
FROM callbacks c JOIN batches b ON b.id = (c.target - c.target % 100000000) / 100000000;
