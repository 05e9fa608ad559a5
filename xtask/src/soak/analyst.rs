//! Clients that call the parallel read functions, and one that changes their table and privileges.

use std::fs;

use anyhow::{Result, ensure};
use fastrand::Rng;
use sluice_clients::{Client, Reply};
use sluice_harness::{Server, ServerKind, workspace_root};

use super::{
    bank::{ACCOUNTS, TOTAL},
    errors::*,
    round::{Round, lock},
};

const ARCHIVED: i64 = 1000;

const CHORES: [(&str, &str); 4] = [
    ("ALTER TABLE", "ALTER TABLE archive FORCE"),
    ("ANALYZE TABLE", "ANALYZE TABLE archive"),
    ("FLUSH TABLES", "FLUSH TABLES archive"),
    ("FLUSH PRIVILEGES", "FLUSH PRIVILEGES"),
];

/// Creates the functions, a table that nobody writes, and an account that may read.
pub fn prepare(server: &Server) -> Result<()> {
    let script = fs::read_to_string(workspace_root().join("sql/install_parallel_read.sql"))?;
    let rows = Vec::from_iter((1..=ARCHIVED).map(|id| format!("({id}, {id})"))).join(", ");
    let script = script.lines().filter(|line| !line.starts_with("--"));
    let fill = format!("INSERT INTO archive VALUES {rows}");
    let mut statements = script.chain([
        "CREATE TABLE archive (id INT PRIMARY KEY, n INT)",
        &fill,
        "CREATE ROLE reader",
        "GRANT SELECT ON test.* TO reader",
        "CREATE USER analyst",
        "GRANT EXECUTE ON test.* TO analyst",
        "GRANT reader TO analyst",
    ]);
    statements.try_for_each(|sql| server.execute(sql))?;
    if !is_role_used(server) {
        server.execute("GRANT SELECT ON test.* TO analyst")?;
    }
    Ok(())
}

/// Amid FLUSH PRIVILEGES, MySQL can lose a role's rights or crash over them, also without the plugin.
fn is_role_used(server: &Server) -> bool {
    server.kind().is_mariadb()
}

pub fn act(round: &Round<'_>, random: &mut Rng) -> Result<()> {
    while round.next_beat() {
        let mut client = Client::connect(&round.endpoint.with_user("analyst"))?;
        let id = client.id();
        if is_role_used(round.server) {
            client.execute("SET ROLE reader")?;
        }
        lock(&round.targets).push(id);
        let outcome = analyse(round, client, random);
        lock(&round.targets).retain(|&other| other != id);
        if let Err(error) = outcome {
            if !(is_disconnection(&error) && lock(&round.victims).contains(&id)) {
                return Err(error.context(format!("connection {id}")));
            }
            round.tally.add("connections lost to KILL");
        }
    }
    Ok(())
}

fn analyse(round: &Round<'_>, mut client: Client, random: &mut Rng) -> Result<()> {
    while round.next_beat() {
        // Each time, because INSTALL sets it back. So small a table is then cut in a few ranges.
        let split = "SET thread_pool_parallel_read_min_rows = 90";
        let naming = round.variables.read();
        ask(round, &mut client, split, &[UNKNOWN_VARIABLE])?;
        drop(naming);
        let (call, expected) = any_call(round.server.kind(), random);
        let excuses = [TABLE_CHANGED, PLUGIN_NOT_LOADED];
        if let Some(reply) = ask(round, &mut client, &format!("SELECT {call}"), &excuses)? {
            let is_right = reply == Reply::Rows(vec![vec![Some(expected.to_string())]]);
            ensure!(is_right, "{call} gave {reply:?}, not {expected}");
            round.tally.add("parallel reads checked");
        }
    }
    client.quit()
}

/// None for an error that has an excuse.
fn ask(
    round: &Round<'_>,
    client: &mut Client,
    sql: &str,
    excuses: &[u16],
) -> Result<Option<Reply>> {
    match client.query(sql)? {
        Reply::Error(error) => {
            let is_victim = lock(&round.victims).contains(&client.id());
            match excuses.contains(&error.code)
                || error.code == REFUSED
                || (is_victim && is_interruption(error.code))
            {
                true => Ok(None),
                false => Err(anyhow::Error::new(error).context(sql.to_owned())),
            }
        }
        reply => Ok(Some(reply)),
    }
}

fn any_call(kind: ServerKind, random: &mut Rng) -> (String, i64) {
    let bound = random.i64(1..=ARCHIVED);
    let of_archive = |name, operator| {
        format!("parallel_{name}('test.archive', 'n', 'n', '{operator}', {bound})")
    };
    match random.u32(..5) {
        0 => (of_archive("sum", "<="), bound * (bound + 1) / 2),
        1 => (of_archive("min", ">="), bound),
        2 => (of_archive("max", "<="), bound),
        // Up to 10.11 the server's own snapshot can hold a transfer and miss an earlier one.
        3 if !matches!(kind, ServerKind::MariaDb105 | ServerKind::MariaDb1011) => {
            ("parallel_sum('test.accounts', 'balance')".into(), TOTAL)
        }
        _ => ("parallel_count('test.accounts')".into(), ACCOUNTS as i64),
    }
}

pub fn do_chores(round: &Round<'_>, random: &mut Rng) -> Result<()> {
    let mut client = Client::connect(&round.endpoint)?;
    while round.amid_next_beat(random) {
        if let Some((name, sql)) = CHORES.get(random.usize(..2 * CHORES.len())) {
            ask(round, &mut client, sql, &[])?.inspect(|_| round.tally.add(name));
        }
    }
    client.quit()
}
