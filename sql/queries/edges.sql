-- What jobs and batches wait for in other batches: see core/jobs/dependencies.py.

-- name: add_edges
INSERT INTO edges (waiter, number, parent, outcome, barrier) VALUES :rows;

-- name: edges_by_waiter
SELECT waiter, number, parent, outcome, barrier FROM edges /* by key */
WHERE waiter IN :ids AND (waiter > :waiter OR (waiter = :waiter AND number > :number))
ORDER BY waiter, number LIMIT :limit;

-- name: edges_by_parent
SELECT waiter, number, parent, outcome, barrier FROM edges INDEXED BY edges_by_parent
WHERE parent IN :ids
    AND (parent > :key OR waiter > :waiter OR (waiter = :waiter AND number > :number))
ORDER BY parent, waiter, number LIMIT :limit;

-- name: count_edges (long)
SELECT COUNT(*) FROM edges WHERE waiter >= :low AND waiter < :high;

-- name: delete_numbered_edges
DELETE FROM edges WHERE waiter IN :ids AND number = :number;

-- name: delete_edges
DELETE FROM edges WHERE waiter IN :ids;

-- name: any_edge_to
SELECT 1 FROM edges INDEXED BY edges_by_parent WHERE parent >= :low AND parent < :high LIMIT 1;
