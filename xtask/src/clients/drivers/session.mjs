// A session of node's mysql2. It prints what each step returns.

import { createHash } from "node:crypto";
import { Readable } from "node:stream";
import mysql from "mysql2/promise";

/** @typedef {(step: string, answer: unknown) => void} Report */

const IDS = Array.from({ length: 300 }, (_, id) => id);

/**
 * @param {mysql.Connection} connection
 * @param {Report} report
 * @returns {Promise<void>}
 */
async function statements(connection, report) {
  await connection.query("DROP TABLE IF EXISTS t");
  await connection.query("CREATE TABLE t (id INT PRIMARY KEY, n INT NOT NULL, s LONGTEXT)");
  await connection.beginTransaction();
  for (const id of IDS) {
    await connection.execute("INSERT INTO t VALUES (?, 0, ?)", [id, "x".repeat(id * 61)]);
  }
  await connection.commit();
  const selects = IDS.map((id) => connection.execute("SELECT * FROM t WHERE id = ?", [id]));
  report("prepared selects", await Promise.all(selects.map(async (reply) => (await reply)[0])));

  const several = "SELECT 1; UPDATE t SET n = n + 1 WHERE id = 1; SELECT n FROM t WHERE id = 1";
  report("several results", (await connection.query(several))[0]);
  report("error amid several", await errorOf(connection.query("SELECT 1; SELEKT; SELECT 2")));
  report("duplicate", await errorOf(connection.execute("INSERT INTO t VALUES (?, 0, '')", [1])));

  await connection.query({
    sql: "LOAD DATA LOCAL INFILE 'rows' INTO TABLE t",
    infileStreamFactory: () => Readable.from(IDS.map((id) => Buffer.from(`${id + 1000}\t5\tz\n`))),
  });
  report("local file", (await connection.query("SELECT COUNT(*), SUM(n) FROM t"))[0]);
  report("long result", (await connection.query("SELECT * FROM t ORDER BY id"))[0]);

  await connection.query("SET @mark = 7");
  await connection.ping();
  await connection.changeUser({ user: "root", database: "test" });
  report("change of user", (await connection.query("SELECT @mark"))[0]);
}

/**
 * @param {mysql.ConnectionOptions} options
 * @param {Report} report
 * @returns {Promise<void>}
 */
async function pooledTransactions(options, report) {
  const pool = mysql.createPool({ ...options, connectionLimit: 8 });
  const transactions = IDS.map(async (id) => {
    const connection = await pool.getConnection();
    await connection.beginTransaction();
    await connection.execute("UPDATE t SET n = n + 1 WHERE id = ?", [id % 4]);
    await (id % 3 === 0 ? connection.rollback() : connection.commit());
    connection.release();
  });
  await Promise.all(transactions);
  report("transactions", (await pool.query("SELECT n FROM t WHERE id < 4 ORDER BY id"))[0]);
  await pool.end();
}

/**
 * @param {Promise<unknown>} request
 * @returns {Promise<number | undefined>}
 */
function errorOf(request) {
  return request.then(
    () => undefined,
    (/** @type {mysql.QueryError} */ error) => error.errno,
  );
}

for (const compress of [false, true]) {
  /** @type {mysql.ConnectionOptions} */
  const options = {
    host: "127.0.0.1",
    port: Number(process.argv[2]),
    user: "root",
    database: "test",
    multipleStatements: true,
    compress,
  };
  /** @type {Report} */
  const report = (step, answer) => {
    const text = JSON.stringify(answer ?? null);
    const short = text.length > 200 ? createHash("sha256").update(text).digest("hex") : text;
    console.log(`compress=${compress}: ${step}\t${short}`);
  };
  const connection = await mysql.createConnection(options);
  await statements(connection, report);
  await connection.end();
  await pooledTransactions(options, report);
}
