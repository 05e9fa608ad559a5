INSERT INTO mysql.plugin (name, dl) VALUES ('thread_pool', 'sluice.so');
INSERT INTO mysql.func (name, ret, dl, type) VALUES ('parallel_count', 2, 'sluice.so', 'function');
INSERT INTO mysql.func (name, ret, dl, type) VALUES ('parallel_sum', 0, 'sluice.so', 'function');
INSERT INTO mysql.func (name, ret, dl, type) VALUES ('parallel_min', 0, 'sluice.so', 'function');
INSERT INTO mysql.func (name, ret, dl, type) VALUES ('parallel_max', 0, 'sluice.so', 'function');
