//! Many callers at once, amid all that an operator may do.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use sluice_clients::{Client, Reply};
use sluice_harness::{Server, ServerKind, wait_until};

use super::fixture::{counter, create_numbers, eager, sized, with_functions};
use crate::support::codes::QUERY_INTERRUPTED;
use crate::support::{endpoint, with_traffic};

const TABLE_DENIED: u16 = 1142;
/// A plain SELECT can get this too, if a rebuild ends just as it starts.
const TABLE_CHANGED: u16 = 1412;
const PLUGIN_NOT_LOADED: u16 = 1524;

const CALLERS: usize = 8;
const ROWS: usize = 1000;

/// Every third caller is `reader`, and the last has no rights.
fn users(reader: &str) -> [&str; CALLERS + 1] {
    [
        reader, "root", "root", reader, "root", "root", reader, "root", "stranger",
    ]
}

fn create_vault(server: &Server) -> Result<()> {
    server.execute("CREATE DATABASE vault")?;
    create_numbers(server, "vault.t", ROWS)?;
    [
        "CREATE ROLE auditor",
        "GRANT SELECT ON vault.* TO auditor",
        "CREATE USER member1, grantee, stranger",
        "GRANT SELECT ON test.* TO member1, grantee, stranger",
        "GRANT SELECT ON vault.* TO grantee",
        "GRANT auditor TO member1",
    ]
    .into_iter()
    .try_for_each(|sql| server.execute(sql))
}

fn log_in(server: &Server, user: &str) -> Result<Client> {
    let mut client = Client::connect(&endpoint(server).with_user(user))?;
    if user == "member1" {
        client.execute("SET ROLE auditor")?;
    }
    Ok(client)
}

/// Makes one call, whose answer differs from most of those that others make at the same time.
fn call(client: &mut Client, user: &str, excuses: &[u16]) -> Result<()> {
    let last = fastrand::usize(ROWS / 2..=ROWS);
    let (call, expected) = match fastrand::u8(..5) {
        0 => ("count('vault.t'".into(), ROWS),
        1 => (format!("count('vault.t', 'secret', '<=', {last}"), last),
        2 => (
            format!("sum('vault.t', 'secret', 'id', '<=', {last}"),
            last * (last + 1) / 2,
        ),
        3 => (
            format!("min('vault.t', 'secret', 'secret', '>=', {last}"),
            last,
        ),
        _ => (
            format!("max('vault.t', 'secret', 'secret', '<=', {last}"),
            last,
        ),
    };
    let reply = client.query(&format!("SELECT parallel_{call})"))?;
    let is_right = match &reply {
        Reply::Error(error) if excuses.contains(&error.code) => true,
        _ if user == "stranger" => reply.error_code() == Some(TABLE_DENIED),
        _ => reply == Reply::Rows(vec![vec![Some(expected.to_string())]]),
    };
    ensure!(is_right, "{user}'s {call}) gave {reply:?}, not {expected}");
    Ok(())
}

/// Has `users` call while `meanwhile` is repeated, for at least `length` and `rounds` times.
fn crowd(
    server: &Server,
    users: &[&str],
    excuses: &[u16],
    (length, rounds): (Duration, usize),
    mut meanwhile: impl FnMut(usize, &[u32]) -> Result<()>,
) -> Result<u64> {
    let clients = users.iter().map(|user| log_in(server, user));
    let clients = clients.collect::<Result<Vec<_>>>()?;
    let ids = Vec::from_iter(clients.iter().map(Client::id));
    let round = |client: &mut Client, index: usize| call(client, users[index], excuses);
    with_traffic(clients, round, |traffic| {
        let (start, mut done) = (Instant::now(), 0);
        while done < rounds || start.elapsed() < length {
            meanwhile(done, &ids)?;
            traffic.wait_for_rounds(1)?;
            done += 1;
        }
        Ok(())
    })
}

fn seconds(usual: usize, full: usize) -> Duration {
    Duration::from_secs(sized(usual, full) as u64)
}

pub fn eight_callers_get_right_answers_amid_disturbances(kind: ServerKind) -> Result<()> {
    with_functions(eager(kind), |server, operator| {
        create_vault(server)?;
        // A few ranges for each call, since the risk lies in how calls begin and end.
        let split_coarsely = || server.set_global("thread_pool_parallel_read_min_rows", 300);
        split_coarsely()?;
        let members = users("member1");
        let alone = crowd(server, &members, &[], (seconds(2, 60), 5), |_, _| Ok(()))?;
        let split = counter(server, "parallel")?;
        assert_eq!(counter(server, "restarted")?, 0);

        server.execute("CREATE TABLE vault.twin LIKE vault.t")?;
        server.execute("INSERT INTO vault.twin SELECT * FROM vault.t")?;
        operator.execute("USE vault")?;
        let disturb = |turn: usize, ids: &[u32]| match turn % 8 {
            0 => operator.execute("ALTER TABLE t FORCE"),
            1 => operator.execute("RENAME TABLE t TO spare, twin TO t, spare TO twin"),
            2 => (0..10).try_for_each(|_| operator.execute("FLUSH PRIVILEGES")),
            3 => operator.execute("FLUSH TABLES"),
            4 => {
                operator.execute("CREATE INDEX covering ON t (secret)")?;
                operator.execute("DROP INDEX covering ON t")
            }
            5 => reinstall(server).and_then(|()| split_coarsely()),
            _ => (ids.iter()).try_for_each(|id| operator.execute(&format!("KILL QUERY {id}"))),
        };
        let excuses = [QUERY_INTERRUPTED, TABLE_CHANGED, PLUGIN_NOT_LOADED];
        // MySQL can crash by itself if statements run under a role during FLUSH PRIVILEGES.
        let callers = if kind.is_mariadb() {
            members
        } else {
            users("grantee")
        };
        let disturbed = crowd(server, &callers, &excuses, (seconds(2, 60), 16), disturb)?;
        println!("{kind}: {alone} calls, {split} of them split; then {disturbed} disturbed");
        // Nothing of it lasts.
        crowd(server, &members, &[], (Duration::ZERO, 2), |_, _| Ok(())).map(drop)
    })
}

fn reinstall(server: &Server) -> Result<()> {
    server.uninstall_plugin()?;
    // The server puts off an UNINSTALL until no statement uses the plugin.
    wait_until("the plugin is gone", || {
        let listed = "SELECT plugin_name FROM information_schema.plugins \
             WHERE plugin_name = 'thread_pool'";
        Ok(server.rows::<String>(listed)?.is_empty())
    })?;
    server.install_plugin()
}

/// Two callers with a session each, so that often the last one closes as another opens.
pub fn sessions_open_while_others_close(kind: ServerKind) -> Result<()> {
    let builder = eager(kind).shim();
    with_functions(builder, |server, _| {
        create_vault(server)?;
        server.set_global("thread_pool_parallel_read_threads", 1)?;
        server.shim("delay the write locks of scans", 700)?;
        let size = (Duration::ZERO, sized(60, 600));
        crowd(server, &["root"; 2], &[], size, |_, _| Ok(())).map(drop)
    })
}

pub fn roles_hold_while_privileges_are_flushed(kind: ServerKind) -> Result<()> {
    with_functions(eager(kind), |server, operator| {
        create_vault(server)?;
        server.set_global("thread_pool_parallel_read_threads", 1)?;
        let mut member = log_in(server, "member1")?;
        // MySQL can free a role's rights just as a statement looks them up. With one flush for each
        // call, only the look-up of the caller's own statement is open to that, for an instant.
        for _ in 0..sized(100, 1500) {
            operator.send("FLUSH PRIVILEGES")?;
            call(&mut member, "member1", &[])?;
            assert_eq!(operator.read_reply()?.error_code(), None);
        }

        // A role that is taken away counts for as long as it does for the plain statement.
        for change in ["REVOKE auditor FROM member1", "DROP ROLE auditor"] {
            server.execute(change)?;
            let plain = member.query("SELECT COUNT(*) FROM vault.t")?;
            let ours = member.query("SELECT parallel_count('vault.t')")?;
            if ours != plain {
                bail!("after {change}: {ours:?}, but the plain statement gives {plain:?}");
            }
        }
        Ok(())
    })
}
