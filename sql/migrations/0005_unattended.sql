-- Sign-on gives a token the role 'session'.
ALTER TABLE tokens ADD COLUMN expires_at BIGINT;
ALTER TABLE tokens ADD COLUMN label VARCHAR(255);
CREATE INDEX tokens_by_owner ON tokens (owner);
CREATE INDEX tokens_by_expiry ON tokens (expires_at);

-- After it, the request is refused.
ALTER TABLE requests ADD COLUMN deadline BIGINT;

-- JSON: see `Notice` in model/specs.py.
ALTER TABLE batches ADD COLUMN notify ${bytes};

-- `about` is a batch's id, or USER/NAME of a schedule. `number` is the place in its `notify`.
-- A row stays once it is no longer `due`, so that a start or a first failure is told only once.
CREATE TABLE IF NOT EXISTS notifications (
    about VARCHAR(130) NOT NULL,
    number SMALLINT NOT NULL,
    event VARCHAR(16) NOT NULL,
    user_name VARCHAR(64) NOT NULL,
    target TEXT NOT NULL,
    due BIGINT,
    tries INTEGER NOT NULL DEFAULT 0,
    error TEXT,
    PRIMARY KEY (about, number, event)
) ${options};
CREATE INDEX notifications_by_due ON notifications (due);

-- `due` is the earliest firing that has not been dealt with. A paused schedule has none.
CREATE TABLE IF NOT EXISTS schedules (
    user_name VARCHAR(64) NOT NULL,
    name VARCHAR(64) NOT NULL,
    cron VARCHAR(255) NOT NULL,
    zone VARCHAR(64) NOT NULL,
    if_missed VARCHAR(16) NOT NULL,
    if_running VARCHAR(16) NOT NULL,
    due BIGINT,
    last_firing BIGINT,
    last_outcome TEXT,
    last_batch BIGINT,
    batch ${bytes} NOT NULL,
    PRIMARY KEY (user_name, name)
) ${options};
CREATE INDEX schedules_by_due ON schedules (due);

-- The charts' points. Those of a span take the same few slots in turn.
CREATE TABLE IF NOT EXISTS trends (
    pool VARCHAR(64) NOT NULL,
    span VARCHAR(8) NOT NULL,
    slot SMALLINT NOT NULL,
    body ${bytes} NOT NULL,
    PRIMARY KEY (pool, span, slot)
) ${options};
