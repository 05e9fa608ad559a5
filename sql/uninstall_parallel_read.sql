-- Drops Sluice's parallel read functions. The plugin stays installed.
DROP FUNCTION IF EXISTS parallel_count;
DROP FUNCTION IF EXISTS parallel_sum;
DROP FUNCTION IF EXISTS parallel_min;
DROP FUNCTION IF EXISTS parallel_max;
