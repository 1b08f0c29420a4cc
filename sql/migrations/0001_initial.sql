-- Times are milliseconds since the epoch, cpu is in millicores and memory in bytes.
-- The key of a job, line or barrier is its batch's id * 100000000 + its number in the batch.
-- ${...} stands for what SQLite and MySQL spell differently: see `spellings` in db/.

-- One row. Every driver transaction that writes checks it.
CREATE TABLE IF NOT EXISTS leader (
    id INTEGER NOT NULL PRIMARY KEY,
    term BIGINT NOT NULL,
    commit_seq BIGINT NOT NULL,
    url TEXT
) ${options};
INSERT OR IGNORE INTO leader VALUES (1, 0, 0, NULL);

-- One row. Its lock puts the API's transactions in order.
CREATE TABLE IF NOT EXISTS sequences (
    id INTEGER NOT NULL PRIMARY KEY,
    last_batch BIGINT NOT NULL,
    last_request BIGINT NOT NULL
) ${options};
INSERT OR IGNORE INTO sequences VALUES (1, 0, 0);

-- 0 to 9999, from which the rows of an array are made without sending them.
CREATE TABLE IF NOT EXISTS ordinals (n INTEGER NOT NULL PRIMARY KEY) ${options};
INSERT OR IGNORE INTO ordinals
WITH digit (n) AS (
    SELECT 0 UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4
    UNION SELECT 5 UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9
)
SELECT a.n * 1000 + b.n * 100 + c.n * 10 + d.n FROM digit a, digit b, digit c, digit d;

-- Users, projects, pools, volumes and the freeze, each with its settings as JSON.
CREATE TABLE IF NOT EXISTS settings (
    kind VARCHAR(16) NOT NULL,
    name VARCHAR(64) NOT NULL,
    body ${bytes} NOT NULL,
    PRIMARY KEY (kind, name)
) ${options};
INSERT OR IGNORE INTO settings VALUES
    ('user', 'admin', '{"admin": true}'),
    ('project', 'default', '{}'),
    ('pool', 'default', '{}'),
    ('freeze', 'all', '{}');

-- `kind` is user or pool. A `role` marks a token that a server set up for itself.
CREATE TABLE IF NOT EXISTS tokens (
    digest VARCHAR(64) NOT NULL PRIMARY KEY,
    id VARCHAR(12) NOT NULL,
    kind VARCHAR(16) NOT NULL,
    owner VARCHAR(64) NOT NULL,
    role VARCHAR(16),
    created_at BIGINT NOT NULL,
    revoked_at BIGINT
) ${options};

-- Encrypted under a key that only the servers have.
CREATE TABLE IF NOT EXISTS secrets (
    user_name VARCHAR(64) NOT NULL,
    name VARCHAR(64) NOT NULL,
    sealed ${bytes} NOT NULL,
    changed_at BIGINT NOT NULL,
    PRIMARY KEY (user_name, name)
) ${options};

-- `origin` and `scope` are those of model/provisioning.py. `output` is the provider's last.
CREATE TABLE IF NOT EXISTS instances (
    name VARCHAR(64) NOT NULL PRIMARY KEY,
    pool VARCHAR(64) NOT NULL,
    state VARCHAR(16) NOT NULL,
    incarnation VARCHAR(64) NOT NULL,
    offer ${bytes} NOT NULL,
    origin ${bytes},
    scope ${bytes},
    ends_at BIGINT,
    reason TEXT,
    changed_at BIGINT NOT NULL,
    output ${bytes}
) ${options};
CREATE INDEX instances_by_state ON instances (state, changed_at);

-- Every size of instance that a pool has had: a job larger than all of them is refused.
CREATE TABLE IF NOT EXISTS instance_sizes (
    pool VARCHAR(64) NOT NULL,
    cpu BIGINT NOT NULL,
    memory BIGINT NOT NULL,
    gpus INTEGER NOT NULL,
    PRIMARY KEY (pool, cpu, memory, gpus)
) ${options};

-- `turn_order` is set only while a request is Pending, and puts a freeze first.
CREATE TABLE IF NOT EXISTS requests (
    seq ${key} NOT NULL PRIMARY KEY,
    id VARCHAR(32) NOT NULL,
    user_name VARCHAR(64) NOT NULL,
    name VARCHAR(32) NOT NULL,
    body ${bytes} NOT NULL,
    created_at BIGINT NOT NULL,
    idempotency_key VARCHAR(64),
    fingerprint VARCHAR(64),
    batch_id BIGINT,
    pool VARCHAR(64),
    turn_order SMALLINT,
    status VARCHAR(16) NOT NULL,
    finished_at BIGINT,
    answer_status SMALLINT,
    answer ${bytes}
) ${options};
CREATE UNIQUE INDEX requests_by_id ON requests (id);
CREATE UNIQUE INDEX requests_by_key ON requests (idempotency_key);
CREATE INDEX requests_by_age ON requests (finished_at);
CREATE INDEX requests_pending ON requests (turn_order, seq);

-- `stage`: 0 staged, 1 live, 2 complete, 3 discarded, 4 deleted but still stopping.
-- Clients see only 1 and 2. Barriers from `n_barriers` on belong to an update that is only staged.
CREATE TABLE IF NOT EXISTS batches (
    id ${key} NOT NULL PRIMARY KEY,
    stage SMALLINT NOT NULL,
    user_name VARCHAR(64) NOT NULL,
    project VARCHAR(64) NOT NULL,
    name VARCHAR(255),
    attributes ${bytes},
    priority INTEGER NOT NULL,
    cancel_after_n_failures INTEGER,
    created_at BIGINT NOT NULL,
    finished_at BIGINT,
    cancel_cause SMALLINT NOT NULL DEFAULT 0,
    callback TEXT,
    retry_of BIGINT,
    hail_token VARCHAR(255),
    state VARCHAR(16) NOT NULL DEFAULT 'Running',
    n_barriers INTEGER NOT NULL,
    n_updates INTEGER NOT NULL DEFAULT 1,
    n_uploads INTEGER NOT NULL DEFAULT 0,
    logs_removed SMALLINT NOT NULL DEFAULT 0
) ${options};
CREATE INDEX batches_by_stage ON batches (stage);
CREATE INDEX batches_by_age ON batches (logs_removed, finished_at);
CREATE INDEX batches_by_user ON batches (user_name);

-- Jobs of one update and group that are scheduled alike. These are the only counters:
-- those of a group, batch, user or pool are sums over them. Added lines are not `live` until
-- their update commits. A `cause` says why the line was cancelled.
CREATE TABLE IF NOT EXISTS job_lines (
    id ${key} NOT NULL PRIMARY KEY,
    batch_id BIGINT NOT NULL DEFAULT 0,
    update_number INTEGER NOT NULL DEFAULT 1,
    live SMALLINT NOT NULL DEFAULT 1,
    cause SMALLINT NOT NULL DEFAULT 0,
    pool VARCHAR(64) NOT NULL DEFAULT '',
    group_path VARCHAR(255),
    traits ${bytes},
    min_memory BIGINT NOT NULL DEFAULT 0,
    min_timeout BIGINT,
    n_pending INTEGER NOT NULL,
    n_ready INTEGER NOT NULL,
    n_backoff INTEGER NOT NULL,
    n_creating INTEGER NOT NULL,
    n_running INTEGER NOT NULL,
    n_success INTEGER NOT NULL,
    n_failed INTEGER NOT NULL,
    n_error INTEGER NOT NULL,
    n_cancelled INTEGER NOT NULL,
    busy_ms BIGINT NOT NULL DEFAULT 0,
    cost DOUBLE NOT NULL DEFAULT 0
) ${options};
CREATE INDEX lines_by_batch ON job_lines (batch_id);

-- Groups that were declared: see core/groups.py. They are `live` once their update commits.
CREATE TABLE IF NOT EXISTS job_groups (
    id ${key} NOT NULL PRIMARY KEY,
    batch_id BIGINT NOT NULL DEFAULT 0,
    update_number INTEGER NOT NULL DEFAULT 0,
    live SMALLINT NOT NULL DEFAULT 0,
    parent INTEGER NOT NULL DEFAULT 0,
    path VARCHAR(255) NOT NULL DEFAULT '',
    attributes ${bytes},
    callback TEXT,
    cancel_after_n_failures INTEGER,
    created_at BIGINT NOT NULL DEFAULT 0,
    finished_at BIGINT,
    cancelled SMALLINT NOT NULL DEFAULT 0
) ${options};
CREATE INDEX groups_by_parent ON job_groups (batch_id, parent);

-- The ids that Hail's updates reserve. `first_job` is set at the commit: see api/hail/ids.py.
CREATE TABLE IF NOT EXISTS reserved_updates (
    batch_id BIGINT NOT NULL,
    number INTEGER NOT NULL,
    token VARCHAR(255),
    start_job INTEGER NOT NULL,
    n_jobs INTEGER NOT NULL,
    start_group INTEGER NOT NULL,
    n_groups INTEGER NOT NULL,
    first_job INTEGER,
    PRIMARY KEY (batch_id, number)
) ${clustered_options};

-- `state` and `cause` are those of model/states.py. `origin` is the first job of an array, which
-- alone holds the `name`, `attributes` and `spec`.
-- `feeds` lists the barriers that wait for this job, as JSON.
CREATE TABLE IF NOT EXISTS jobs (
    id ${key} NOT NULL PRIMARY KEY,
    line BIGINT NOT NULL,
    state SMALLINT NOT NULL,
    origin BIGINT NOT NULL,
    memory BIGINT NOT NULL,
    timeout BIGINT,
    feeds ${bytes},
    attempts INTEGER NOT NULL DEFAULT 0,
    losses INTEGER NOT NULL DEFAULT 0,
    retries INTEGER NOT NULL DEFAULT 0,
    cause SMALLINT NOT NULL DEFAULT 0,
    name VARCHAR(255),
    attributes ${bytes},
    spec ${bytes}
) ${options};
-- Both databases end an index with the primary key, so this gives a line's jobs in order.
CREATE INDEX jobs_by_line ON jobs (line, state);

-- See core/graph.py. A barrier is open when nothing remains, and is deleted once it has released.
CREATE TABLE IF NOT EXISTS barriers (
    id ${key} NOT NULL PRIMARY KEY,
    remaining INTEGER NOT NULL,
    failed SMALLINT NOT NULL DEFAULT 0,
    first_job INTEGER NOT NULL,
    end_job INTEGER NOT NULL,
    feeds ${bytes},
    attaches SMALLINT NOT NULL
) ${options};

CREATE TABLE IF NOT EXISTS backoffs (
    job ${key} NOT NULL PRIMARY KEY,
    due BIGINT NOT NULL
) ${options};
CREATE INDEX backoffs_by_due ON backoffs (due);

CREATE TABLE IF NOT EXISTS attempts (
    job BIGINT NOT NULL,
    number INTEGER NOT NULL,
    instance VARCHAR(64) NOT NULL,
    started_at BIGINT NOT NULL,
    finished_at BIGINT,
    reason VARCHAR(16),
    exit_code SMALLINT,
    error TEXT,
    cpu_ms BIGINT,
    peak_memory BIGINT,
    details ${bytes},
    cost DOUBLE NOT NULL DEFAULT 0,
    PRIMARY KEY (job, number)
) ${clustered_options};

-- Logs small enough to come with their result. Larger ones are files.
CREATE TABLE IF NOT EXISTS logs (
    job BIGINT NOT NULL,
    attempt INTEGER NOT NULL,
    content ${bytes} NOT NULL,
    PRIMARY KEY (job, attempt)
) ${options};

-- What each user has recently held, by project and pool: see core/standing.py.
CREATE TABLE IF NOT EXISTS recent_usage (
    pool VARCHAR(64) NOT NULL,
    project VARCHAR(64) NOT NULL,
    user_name VARCHAR(64) NOT NULL,
    cpu DOUBLE NOT NULL,
    memory DOUBLE NOT NULL,
    gpus DOUBLE NOT NULL,
    as_of BIGINT NOT NULL,
    PRIMARY KEY (pool, project, user_name)
) ${clustered_options};

-- What ended attempts used, by day in UTC. It stays when their batches go.
CREATE TABLE IF NOT EXISTS daily_usage (
    day INTEGER NOT NULL,
    pool VARCHAR(64) NOT NULL,
    project VARCHAR(64) NOT NULL,
    user_name VARCHAR(64) NOT NULL,
    core_hours DOUBLE NOT NULL,
    memory_gib_hours DOUBLE NOT NULL,
    gpu_hours DOUBLE NOT NULL,
    cost DOUBLE NOT NULL,
    PRIMARY KEY (day, pool, project, user_name)
) ${clustered_options};

-- A negative `number` is that of a reserved update.
CREATE TABLE IF NOT EXISTS upload_chunks (
    batch_id BIGINT NOT NULL,
    number INTEGER NOT NULL,
    chunk INTEGER NOT NULL,
    written_at BIGINT NOT NULL,
    body ${bytes} NOT NULL,
    PRIMARY KEY (batch_id, number, chunk)
) ${options};

-- `target` is the key of a group, of which number 0 is the batch itself.
CREATE TABLE IF NOT EXISTS callbacks (
    target ${key} NOT NULL PRIMARY KEY,
    url TEXT NOT NULL,
    due BIGINT NOT NULL,
    tries INTEGER NOT NULL
) ${options};
