-- Creates Sluice's parallel read functions. They work while the plugin thread_pool is installed.
CREATE FUNCTION IF NOT EXISTS parallel_count RETURNS INTEGER SONAME 'sluice.so';
CREATE FUNCTION IF NOT EXISTS parallel_sum RETURNS STRING SONAME 'sluice.so';
CREATE FUNCTION IF NOT EXISTS parallel_min RETURNS STRING SONAME 'sluice.so';
CREATE FUNCTION IF NOT EXISTS parallel_max RETURNS STRING SONAME 'sluice.so';
