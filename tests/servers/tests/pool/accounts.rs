//! Accounts with a standing of their own: the lists of users, and TP_CONNECTION_ADMIN.

use std::{
    io::{Read, Write},
    time::Duration,
};

use anyhow::{Result, bail};
use sluice_clients::Client;
use sluice_harness::{Load, Server, ServerKind, wait_until};
use sluice_server_tests::{Case, cases, mysql};

use crate::support::{endpoint, pooled, with_server};

pub const CASES: &[Case] = cases![
    a_list_takes_accounts_as_grant_spells_them,
    an_item_that_is_no_account_gets_a_warning_with_the_cause,
    the_privilege_passes_limits_unless_it_comes_with_super if mysql,
    the_privilege_outlasts_uninstall_and_restart if mysql,
];

const HIGH_USERS: &str = "thread_pool_high_priority_users";

fn log_in(server: &Server, user: &str) -> Result<Client> {
    let mut client = Client::connect(&endpoint(server).with_user(user))?;
    // A connection's first few commands are never delayed.
    (0..10).try_for_each(|_| client.ping())?;
    Ok(client)
}

fn create_user(server: &Server, account: &str, privileges: &str) -> Result<()> {
    server.execute(&format!("CREATE USER {account}"))?;
    server.execute(&format!("GRANT {privileges} ON *.* TO {account}"))
}

/// High sessions are those that `transaction_delay` lets through.
fn is_high(server: &Server, client: &mut Client) -> Result<bool> {
    server.set_global("thread_pool_transaction_delay", 300_000)?;
    client.send("SELECT 7")?;
    let mut has_answered = false;
    wait_until("the statement is answered or delayed", || {
        has_answered = client.answers_within(Duration::ZERO)?;
        Ok(has_answered || server.status("Threadpool_delayed")? == 1)
    })?;
    server.set_global("thread_pool_transaction_delay", 0)?;
    assert_eq!(client.read_reply()?.value()?, "7");
    server.wait_for_status("Threadpool_delayed", 0)?;
    Ok(has_answered)
}

fn a_list_takes_accounts_as_grant_spells_them(kind: ServerKind) -> Result<()> {
    // As an option file leaves `'other'@'%','app'@'%'`.
    let builder = pooled(kind).option(&format!("loose_{HIGH_USERS}"), "other'@'%','app'@'%");
    with_server(builder, |server| {
        for account in ["app@'%'", "near@'127.0.0.1'", "'ann@example.com'@'%'"] {
            create_user(server, account, "SELECT")?;
        }
        assert!(is_high(server, &mut log_in(server, "app")?)?);
        for (list, user, expected) in [
            ("app@%", "app", true),
            ("'app'@'%'", "app", true),
            ("`app`@`%`", "app", true),
            ("'other', 'app'", "app", true),
            ("other\napp", "app", true),
            ("near@127.0.0.1", "near", true),
            ("ann@example.com", "ann@example.com", true),
            ("app@127.0.0.1", "app", false),
            ("near@%", "near", false),
        ] {
            server.set_global(HIGH_USERS, format!("\"{list}\""))?;
            assert_eq!(
                is_high(server, &mut log_in(server, user)?)?,
                expected,
                "{list}"
            );
        }
        assert!(!server.error_log().contains("is taken as one user name"));
        Ok(())
    })
}

fn an_item_that_is_no_account_gets_a_warning_with_the_cause(kind: ServerKind) -> Result<()> {
    with_server(
        pooled(kind).option(&format!("loose_{HIGH_USERS}"), "a, b@"),
        |server| {
            let is_logged = |item: &str| {
                server
                    .error_log()
                    .contains(&format!("{HIGH_USERS}: {item} is"))
            };
            assert!(is_logged("b@"));
            let mut client = log_in(server, "root")?;
            client.execute(&format!("SET GLOBAL {HIGH_USERS} = 'a, `c@%'"))?;
            let warnings = format!("{:?}", client.rows("SHOW WARNINGS")?);
            assert!(
                warnings.contains("`c@%") && warnings.contains("not closed"),
                "{warnings}"
            );
            assert!(is_logged("`c@%"));
            assert_eq!(server.variable::<String>(HIGH_USERS)?, "a, `c@%");
            Ok(())
        },
    )
}

fn the_privilege_passes_limits_unless_it_comes_with_super(kind: ServerKind) -> Result<()> {
    with_server(pooled(kind), |server| {
        create_user(server, "operator", "SELECT, TP_CONNECTION_ADMIN")?;
        create_user(server, "app", "ALL")?;
        create_user(server, "reader", "SELECT")?;
        create_user(server, "deputy", "SELECT")?;
        server.execute("CREATE ROLE on_call")?;
        server.execute("GRANT TP_CONNECTION_ADMIN ON *.* TO on_call")?;
        server.execute("GRANT on_call TO deputy")?;
        server.execute("SET DEFAULT ROLE on_call TO deputy")?;
        let holders = "SELECT user FROM mysql.global_grants WHERE priv LIKE 'TP%' ORDER BY user";
        assert_eq!(
            server.rows::<String>(holders)?,
            ["app", "on_call", "operator"]
        );
        for user in ["operator", "deputy", "root", "app", "reader"] {
            let expected = ["operator", "deputy"].contains(&user);
            assert_eq!(
                is_high(server, &mut log_in(server, user)?)?,
                expected,
                "{user}"
            );
        }

        let mut operator = log_in(server, "operator")?;
        let mut holder = log_in(server, "app")?;
        server.set_global("thread_pool_longrun_trx_limit", 86_400_000)?;
        server.set_global("thread_pool_max_transactions_limit", 1)?;
        server.set_global("thread_pool_low_priority_users", "'operator'")?;
        holder.execute("BEGIN")?;
        operator.execute("BEGIN")?;
        operator.execute("COMMIT")?;
        holder.execute("COMMIT")?;
        assert!(is_high(server, &mut operator)?);

        change_user(&mut operator, "reader")?;
        assert!(!is_high(server, &mut operator)?);
        Ok(())
    })
}

/// COM_CHANGE_USER, for an account without a password.
fn change_user(client: &mut Client, user: &str) -> Result<()> {
    let payload = [
        b"\x11",
        user.as_bytes(),
        b"\0\0\0\xff\0caching_sha2_password\0",
    ]
    .concat();
    let mut socket = client.socket();
    socket.write_all(&[&(payload.len() as u32).to_le_bytes(), &payload[..]].concat())?;
    loop {
        let mut header = [0; 4];
        socket.read_exact(&mut header)?;
        let mut reply = vec![0; usize::from(u16::from_le_bytes([header[0], header[1]]))];
        socket.read_exact(&mut reply)?;
        match reply[0] {
            0 => return Ok(()),
            0xfe => socket.write_all(&[0, 0, 0, header[3] + 1])?,
            _ => bail!("the server answered {}", reply.escape_ascii()),
        }
    }
}

fn the_privilege_outlasts_uninstall_and_restart(kind: ServerKind) -> Result<()> {
    let mut server = Server::builder(kind).load(Load::AtStartup).start()?;
    let is_admin = |server: &Server| is_high(server, &mut log_in(server, "operator")?);
    create_user(&server, "operator", "SELECT, TP_CONNECTION_ADMIN")?;
    server.restart()?;
    assert!(is_admin(&server)?);

    server.uninstall_plugin()?;
    server.execute("FLUSH PRIVILEGES")?;
    server.install_plugin()?;
    assert!(is_admin(&server)?);

    server.uninstall_plugin()?;
    server.execute("REVOKE TP_CONNECTION_ADMIN ON *.* FROM operator")?;
    server.install_plugin()?;
    assert!(!is_admin(&server)?);
    server.shutdown()
}
