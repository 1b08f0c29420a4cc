-- How many numbers after a batch's id are its jobs' own SLURM_JOB_IDs, and so are no batch's.
ALTER TABLE batches ADD COLUMN task_ids BIGINT NOT NULL DEFAULT 0;
